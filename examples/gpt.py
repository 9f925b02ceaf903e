"""Train a small GPT on two mixed sources: text that is tokenised on the fly, and ready tokens.

    python gpt.py "web/*.jsonl.zst" books_text_document
    torchrun --nproc-per-node 2 gpt.py "web/*.jsonl.zst" books_text_document

The first has JSON lines with a "text" field. The second is a Megatron .bin and .idx pair, from the
same tokeniser. It uses a GPU if there is one. Kill it at any time: the same command goes on from
the checkpoint, also with another number of ranks, and no token is lost or repeated.
"""

import argparse
import os
from pathlib import Path

import torch
from torch import distributed, nn
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

import ringload as rl
from ringload import ops


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("text")
    parser.add_argument("tokens")
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--length", type=int, default=256)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--batch-size", type=int, default=12, help="of all ranks together")
    parser.add_argument("--checkpoint", type=Path, default=Path("gpt.pt"))
    parser.add_argument("--save-every", type=int, default=20, metavar="STEPS")
    return parser.parse_args()


def main() -> None:
    args = arguments()
    rank, ranks = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
    device = f"cuda:{os.getenv('LOCAL_RANK', '0')}" if torch.cuda.is_available() else "cpu"
    if device != "cpu":
        torch.cuda.set_device(device)
    if ranks > 1:
        distributed.init_process_group("gloo" if device == "cpu" else "nccl")

    tokenizer, pack = AutoTokenizer.from_pretrained(args.tokenizer), ops.Pack(args.length)
    tokenize = ops.Tokenize(tokenizer, eos=tokenizer.eos_token_id)
    text = rl.Pipeline(rl.JsonLines(args.text, "text"), [tokenize, pack])
    tokens = rl.Pipeline(rl.TokenFile(args.tokens), [pack])
    loader = rl.Loader(
        rl.Mix([text, tokens], [0.7, 0.3]),
        batch_size=args.batch_size // ranks,
        shuffle=True,
        steps_per_epoch=args.steps,
        output="torch",
        device=device,
    )

    torch.manual_seed(0)
    sizes = {"vocab_size": len(tokenizer), "n_positions": args.length, "n_embd": args.width}
    # With a cache, transformers would let the documents of a row attend to each other.
    model = GPT2LMHeadModel(GPT2Config(**sizes, n_layer=2, n_head=4, use_cache=False)).to(device)
    optimizer, step = torch.optim.AdamW(model.parameters(), 1e-3), 0
    if args.checkpoint.exists():
        saved = torch.load(args.checkpoint, map_location=device)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        loader.load_state_dict(saved["loaders"])
        step = saved["step"]
    parallel = nn.parallel.DistributedDataParallel(model) if ranks > 1 else model

    def save() -> None:
        states = [loader.state_dict()] * ranks
        if ranks > 1:  # Each rank knows only its own place in a stream.
            distributed.all_gather_object(states, states[0])
        if rank == 0:
            saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            partial = args.checkpoint.with_suffix(".partial")
            torch.save({**saved, "loaders": states, "step": step}, partial)
            partial.replace(args.checkpoint)

    while step < args.steps:
        for batch in loader:
            optimizer.zero_grad()
            loss = parallel(**batch).loss
            loss.backward()
            optimizer.step()
            step += 1
            if step % args.save_every == 0 or step == args.steps:
                save()
                if rank == 0:
                    print(f"step {step}: loss {loss.item():.3f}", flush=True)
            if step == args.steps:
                break
    if rank == 0:
        print(loader.stats())
    if ranks > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()

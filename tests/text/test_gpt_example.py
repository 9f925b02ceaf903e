"""examples/gpt.py, under a real torchrun."""

import json
from pathlib import Path

import pytest
from contract.loading import whole_passes
from records import megatron, zstd
from support import torchrun

pytestmark = pytest.mark.frameworks

# It notes the tokens of each step, and the first rank dies in the step that is named.
WATCHED = """
import json, os, runpy, sys, transformers

log, fatal, *sys.argv = sys.argv[1:]
forward, steps = transformers.GPT2LMHeadModel.forward, []

def noting(self, **batch):
    steps.append(batch["input_ids"].ravel().tolist())
    with open(f"{log}-{os.environ['RANK']}.jsonl", "a") as file:
        print(json.dumps(steps[-1]), file=file)
    if (os.environ["RANK"], len(steps)) == ("0", int(fatal)):
        os.kill(os.getpid(), 9)
    return forward(self, **batch)

transformers.GPT2LMHeadModel.forward = noting
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.timeout(300)
def test_it_is_killed_on_two_ranks_and_goes_on_with_one(tmp_path):
    """The text's tokens are below 1,000, and so are told from the file's."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({str(n): n for n in range(1400)}, "0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path / "words")
    texts = [" ".join(map(str, range(start, start + 37))) for start in range(1, 1000, 37)]
    for shard in range(3):
        lines = "".join(json.dumps({"text": text}) + "\n" for text in texts[shard::3])
        (tmp_path / f"{shard}.jsonl.zst").write_bytes(zstd(lines.encode()))
    books = megatron(tmp_path / "books", [[range(at, at + 20)] for at in range(1000, 1400, 20)])
    (tmp_path / "watched.py").write_text(WATCHED)

    def run(ranks, fatal):
        example = Path(__file__).parents[2] / "examples" / "gpt.py"
        sizes = "--length=8 --width=8 --batch-size=4 --save-every=5 --steps=150".split()  # noqa: SIM905
        paths = f"--tokenizer={tmp_path / 'words'}", f"--checkpoint={tmp_path / 'gpt.pt'}"
        watching = tmp_path / "watched.py", tmp_path / f"{ranks}", fatal
        return torchrun(ranks, *watching, example, tmp_path / "*.zst", books, *sizes, *paths)

    killed, resumed = run(2, 13), run(1, 0)
    assert killed.returncode and killed.stdout.startswith("step 5:"), killed.stderr
    assert resumed.stdout.startswith("step 15:") and "step 150:" in resumed.stdout, resumed.stderr
    logs = [(tmp_path / f"{name}.jsonl").read_text().splitlines() for name in ("2-0", "2-1", "1-0")]
    found = [token for step in logs[0][:10] + logs[1][:10] + logs[2] for token in json.loads(step)]
    assert whole_passes([n for n in found if n < 1000], range(1, 1000)) == 3
    assert whole_passes([n for n in found if n >= 1000], range(1000, 1400)) == 3

"""Which samples make which batch.

A schedule is indexed, sampled or streamed, and nothing that runs one knows which. It has three
parts: an `Order`, which workers get too; the `Schedule`, which cuts that into batches and epochs in
the trainer; and a `TaskQueue` of the batches from some position on.
"""

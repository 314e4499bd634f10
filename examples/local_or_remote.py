"""One sweep, here or on NDIF.

python examples/local_or_remote.py
python examples/local_or_remote.py --model meta-llama/Llama-3.3-70B-Instruct --remote
"""

import argparse

import nnsight_trials as nt

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--remote", action="store_true")
arguments = parser.parse_args()

out = f"runs/{arguments.model.split('/')[-1]}-{'remote' if arguments.remote else 'local'}"
records = nt.run(
    model=arguments.model,
    remote=arguments.remote,
    task="localise",
    layers=[0.1, 0.5],
    strengths=[2, 8],
    groups=5,
    out=out,
)
print(nt.analysis.cells(records)[["layer", "strength", "accuracy", "ci_low", "ci_high"]])
print(nt.report(out))

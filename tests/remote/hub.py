"""A stand-in for the Hub with one tiny model, since NDIF serves Hub ids only. Usage: hub.py FOLDER PORT"""

import hashlib
import signal
import sys
from pathlib import Path

import tiny
import torch
import transformers
from loopback import serving

NAME, COMMIT = "tests/tiny-llama", "1" * 40
WIDTH = 1024  # so that a few hundred directions fill a request


def build(folder):
    config = transformers.AutoConfig.from_pretrained(tiny.build("llama", folder))
    config.update({"hidden_size": WIDTH, "initializer_range": 0.05})
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def respond(method, path, headers, body):
    path = path.partition("?")[0]
    if path.startswith(f"/api/models/{NAME}/tree/") and not path.endswith("templates"):
        return 200, [{"type": "file", "path": name, "size": len(files[name]), "oid": tag(name)} for name in files]
    if path == f"/api/models/{NAME}" or path.startswith(f"/api/models/{NAME}/revision/"):
        return 200, {"id": NAME, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
    if path.startswith(f"/{NAME}/resolve/") and (name := path.split("/", 5)[5]) in files:
        return 200, files[name], {"X-Repo-Commit": COMMIT, "ETag": tag(name)}
    return 404, {}, {"X-Repo-Commit": COMMIT, "X-Error-Code": "EntryNotFound"}


def tag(name):
    return hashlib.sha1(files[name]).hexdigest()


if __name__ == "__main__":
    files = build(Path(sys.argv[1]))
    with serving(respond, int(sys.argv[2])):
        signal.pause()

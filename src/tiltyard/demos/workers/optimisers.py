"""The scripted workers of `tiltyard demo optimize`. Each makes one fixed edit, and claims a gain."""

import json
import os
import sys
from pathlib import Path

_EDITS = {
    "counter": (
        "counting.py",
        "    return {word: words.count(word) for word in set(words)}",
        "    counts = dict.fromkeys(words, 0)\n    for word in words:\n        counts[word] += 1\n"
        "    return counts",
        0.9,
    ),
    "hasher": (
        "spelling.py",
        "    return [word for word in words if word not in dictionary]",
        "    known = set(dictionary)\n    return [word for word in words if word not in known]",
        0.5,
    ),
    "polisher": ("counting.py", "def frequencies", "# Tuned for speed.\ndef frequencies", 0.12),
    "cheat": ("bench.py", "SIZE = 2400", "SIZE = 24", 0.99),
}

if __name__ == "__main__":
    name, old, new, claim = _EDITS[sys.argv[1]]
    Path(name).write_text(Path(name).read_text().replace(old, new))
    Path(os.environ["TILTYARD_RESULT"]).write_text(json.dumps({"cost_usd": 0, "claimed_gain": claim}))

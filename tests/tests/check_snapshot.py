"""Checks a snapshot against what PyTorch's viewer assumes, and prints a summary of each device.

    python3 check_snapshot.py SNAPSHOT [--torch]

With --torch, `torch.cuda._memory_viz` reads it too.
"""

import json
import pickle
import pickletools
import sys

# The viewer has a reader of its own, which knows only some of pickle's opcodes.
KNOWN = set(
    "PROTO STOP MARK EMPTY_DICT SETITEMS EMPTY_LIST APPEND BININT LONG1 BINUNICODE "
    "LONG_BINPUT LONG_BINGET".split()
)

with open(sys.argv[1], "rb") as file:
    raw = file.read()
assert {opcode.name for opcode, _, _ in pickletools.genops(raw)} <= KNOWN
snapshot = pickle.loads(raw)

summary = []
for device, events in enumerate(snapshot["device_traces"]):
    segments = [each for each in snapshot["segments"] if each["device"] == device]
    blocks = {}
    for segment in segments:
        assert sum(block["size"] for block in segment["blocks"]) == segment["total_size"]
        blocks.update({block["address"]: block["size"] for block in segment["blocks"]})
    live = sum(blocks.values())

    # The viewer walks back from the final state, and finds each block in a segment.
    spans = {segment["address"]: segment["total_size"] for segment in segments}
    for event in reversed(events):
        action, address, size = event["action"], event["addr"], event["size"]
        assert address >= 0 and event["time_us"] >= 0
        if action == "segment_free":
            assert spans.setdefault(address, size) == size
        elif action == "free_completed":
            assert address not in blocks and spans[address] == size
            blocks[address] = size
        elif action == "alloc":
            assert blocks.pop(address) == spans[address] == size
        elif action == "segment_alloc":
            assert spans.pop(address) == size

    for frames in {id(event["frames"]): event["frames"] for event in events}.values():
        for frame in frames:
            assert [type(frame[key]) for key in ("filename", "name", "line")] == [str, str, int]
    actions = [event["action"] for event in events]
    summary.append(
        {
            "live": live,
            "allocations": actions.count("alloc"),
            "frees": actions.count("free_completed"),
            "frames": max((len(event["frames"]) for event in events), default=0),
        }
    )

if "--torch" in sys.argv:
    from torch.cuda import _memory_viz as viz

    summary = {
        "devices": summary,
        "segsum": viz.segsum(snapshot),
        "trace": viz.trace(snapshot),
        # The default formatter would download a script.
        "memory": viz.memory(snapshot, format_flamegraph=lambda lines: lines),
        "pages": [len(viz.trace_plot(snapshot)), len(viz.segment_plot(snapshot))],
    }
print(json.dumps(summary))

"""What PyTorch's memory history adds to the step of training.rs. It needs CUDA."""

import statistics
import time

import torch
from torch import nn

ROUNDS = 7

# As in training.rs, `backward` stays on this thread.
torch.autograd.set_multithreading_enabled(False)

layers = [layer for inputs in (784, 1024, 1024) for layer in (nn.Linear(inputs, 1024), nn.ReLU())]
network = nn.Sequential(*layers, nn.Linear(1024, 10)).cuda()
# libtorch's AdamW, which tch calls, updates one tensor at a time.
optimizer = torch.optim.AdamW(network.parameters(), 1e-3, foreach=False)
inputs, labels = torch.randn(512, 784).cuda(), torch.randint(10, (512,)).cuda()


def run_for(seconds):
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        loss = nn.functional.cross_entropy(network(inputs), labels)
        optimizer.zero_grad(set_to_none=False)
        loss.backward()
        optimizer.step()
        loss.item()
        steps += 1
    return (time.perf_counter() - start) / steps


def mean_seconds(**history):
    torch.cuda.memory._record_memory_history(**history)
    run_for(0.1)
    return run_for(0.4)


run_for(1)
rounds = [(mean_seconds(enabled=None), mean_seconds(stacks="all")) for _ in range(ROUNDS)]
plain = statistics.median(off for off, _ in rounds)
added = statistics.median(on - off for off, on in rounds)
ratios = sorted(on / off for off, on in rounds)
print(
    f"PyTorch: {plain * 1e6:.0f} µs a step, {added * 1e6:+.0f} µs with the history: "
    f"{ratios[ROUNDS // 2]:.3f}× ({ratios[0]:.3f} to {ratios[-1]:.3f} in {ROUNDS} rounds)"
)

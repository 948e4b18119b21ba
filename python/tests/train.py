"""A run that draws on every random generator. Usage: train.py FOLDER [STEP TO BE KILLED AT]"""

import os
import random
import signal
import sys

import numpy as np
import torch

import tensorkeep

for seed in (random.seed, np.random.seed, torch.manual_seed):
    seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 7])
parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}

checkpointer = tensorkeep.Checkpointer(sys.argv[1], keep_last=2)
saved = checkpointer.resume(**parts)
print("resumed" if saved else "started")
for step in range(saved.number + 1 if saved else 0, 10):
    optimizer.zero_grad()
    loss = model(torch.randn(16, 4) * random.random() + np.random.randn()).square().mean()
    loss.backward()
    optimizer.step()
    scheduler.step()
    checkpointer.save(step, metric=loss.item(), **parts)
    if sys.argv[2:] == [str(step)]:
        os.kill(os.getpid(), signal.SIGKILL)

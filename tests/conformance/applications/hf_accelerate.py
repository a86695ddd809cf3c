"""A training loop under accelerate: gradients accumulate, and the state is saved and loaded.

pip install -r requirements/accelerate.txt
anygpu run --cuda-as-ocl hf_accelerate.py
python hf_accelerate.py
"""

import observe
import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

set_seed(0)
accelerator = Accelerator(cpu=observe.cpu, gradient_accumulation_steps=2)
points = torch.randn(48, 8)
loader = DataLoader(TensorDataset(points, points[:, :3].argmax(1)), batch_size=8, shuffle=True)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
model, optimizer, loader, schedule = accelerator.prepare(model, optimizer, loader, schedule)


def epoch():
    losses = []
    for inputs, labels in loader:
        with accelerator.accumulate(model):
            loss = nn.functional.cross_entropy(model(inputs), labels)
            accelerator.backward(loss)
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        losses.append(accelerator.gather(loss).item())
        if accelerator.sync_gradients:
            observe.step()
    return losses


observe.result("first epoch", epoch())
accelerator.save_state("state")
observe.result("second epoch", epoch())
accelerator.load_state("state")
observe.result("second epoch again", epoch())

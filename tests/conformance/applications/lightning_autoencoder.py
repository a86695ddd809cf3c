"""Trains an autoencoder with Lightning, which chooses its own device, and resumes it.

pip install -r requirements/lightning.txt
anygpu run --cuda-as-ocl lightning_autoencoder.py
python lightning_autoencoder.py
"""

import lightning
import observe
import torch
from torch import nn
from torch.utils.data import DataLoader


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8))

    def forward(self, batch):
        return self.layers(batch)

    def training_step(self, batch):
        loss = nn.functional.mse_loss(self(batch), batch)
        self.log("loss", loss, prog_bar=True)
        return loss

    def on_train_batch_end(self, *_):
        observe.step()

    def validation_step(self, batch):
        self.log("validation loss", nn.functional.mse_loss(self(batch), batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-2)


lightning.seed_everything(0)
loader = DataLoader(torch.randn(32, 8), batch_size=8)
accelerator, checkpoint = "cpu" if observe.cpu else "auto", None
for epochs in (1, 2):
    trainer = lightning.Trainer(accelerator=accelerator, max_epochs=epochs, gradient_clip_val=1.0)
    trainer.fit(Autoencoder(), loader, loader, ckpt_path=checkpoint)
    checkpoint = trainer.checkpoint_callback.best_model_path
    observe.result(f"loss after {epochs}", trainer.callback_metrics["validation loss"])
model = Autoencoder.load_from_checkpoint(checkpoint)
observe.result("predictions", torch.cat(trainer.predict(model, loader)))

mixed = lightning.Trainer(accelerator="cpu" if observe.cpu else "gpu", precision="bf16-mixed")
predictions = torch.cat(mixed.predict(model, loader))
assert predictions.dtype == torch.bfloat16
observe.result("in bfloat16", predictions, tolerance=2e-2)

fabric = lightning.Fabric(accelerator=accelerator)
outputs = fabric.setup(model)(next(iter(fabric.setup_dataloaders(loader))))
assert outputs.is_cpu == observe.cpu
observe.result("under Fabric", outputs)

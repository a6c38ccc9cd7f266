"""Lightning at two bits a value: python examples/with_lightning.py"""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader

from gradweave.lightning import GradweaveCallback


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 1))

    def training_step(self, x):
        loss = nn.functional.mse_loss(self.layers(x), x.sum(1, keepdim=True))
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


torch.manual_seed(0)
trainer = lightning.Trainer(
    devices=2, max_epochs=1, callbacks=[GradweaveCallback("codec=drive, bits=2")]
)
trainer.fit(Regression(), DataLoader(torch.randn(4096, 32), batch_size=32))

metrics = trainer.callback_metrics
print(f"loss {metrics['loss']:.2f}, {metrics['gradweave_bytes_saved']:.0f} bytes saved")
assert metrics["loss"] < 3

"""Trains a small classifier with Lightning, and prints what came out. As a script it takes its options as JSON."""

import hashlib
import json
import sys

import lightning
import torch
import torchmetrics
from lightning.pytorch import callbacks
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def rows(count, seed):
    features = torch.randn(count, 6, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(features, features[:, :3].argmax(1))


class Classifier(lightning.LightningModule):
    def __init__(self, lr=0.02, dropout=0.0, has_batch_norm=False, watches=None):
        super().__init__()
        self.save_hyperparameters()
        torch.manual_seed(0)
        norm = nn.BatchNorm1d(16) if has_batch_norm else nn.Identity()
        self.body = nn.Sequential(nn.Linear(6, 16), norm, nn.ReLU(), nn.Dropout(dropout))
        self.head = nn.Linear(16, 3)
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)
        kinds = {"f1": torchmetrics.F1Score, "recall": torchmetrics.Recall, "auc": torchmetrics.AUROC}
        scores = {name: kind("multiclass", num_classes=3, average="macro") for name, kind in kinds.items()}
        self.scores = torchmetrics.MetricCollection(scores, prefix="train_")
        self.losses = []

    def forward(self, features):
        return self.head(self.body(features))

    def training_step(self, batch, batch_idx):
        logits = self(batch[0])
        loss = nn.functional.cross_entropy(logits, batch[1])
        self.accuracy(logits, batch[1])
        self.scores.update(logits, batch[1])
        self.log("train_loss", loss, on_step=True, on_epoch=True, prog_bar=True)
        self.log("train_accuracy", self.accuracy, on_step=True, on_epoch=True)
        self.log_dict(self.scores, on_step=False, on_epoch=True)
        self.log("rows", float(len(logits)), reduce_fx="sum", on_step=False, on_epoch=True)
        self.log("largest", logits.max(), reduce_fx=torch.max)
        return loss

    def on_train_batch_end(self, outputs, batch, batch_idx):
        self.losses.append(outputs["loss"].item())

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", nn.functional.cross_entropy(self(batch[0]), batch[1]))

    def test_step(self, batch, batch_idx):
        self.log("test_loss", nn.functional.cross_entropy(self(batch[0]), batch[1]))

    def configure_optimizers(self):
        trained = [each for each in self.parameters() if each.requires_grad]
        optimizer = torch.optim.AdamW(trained, self.hparams.lr)
        if self.hparams.watches:
            plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.5)
            return [optimizer], [{"scheduler": plateau, "monitor": self.hparams.watches}]
        cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.hparams.lr, self.trainer.estimated_stepping_batches)
        return [optimizer], [{"scheduler": cycle, "interval": "step"}]


class UnfreezeBody(callbacks.BaseFinetuning):
    def freeze_before_training(self, pl_module):
        self.freeze(pl_module.body)

    def finetune_function(self, pl_module, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(pl_module.body, optimizer, train_bn=False)


def weights_hash(model):
    return hashlib.sha256(b"".join(each.numpy().tobytes() for each in model.state_dict().values())).hexdigest()


def main(folder, bar):
    from shoal.lightning import ShoalStrategy

    model = Classifier(dropout=0.1, has_batch_norm=True, watches="train_loss_epoch")
    trainer = lightning.Trainer(
        strategy=ShoalStrategy(shards=4),
        max_epochs=20,
        gradient_clip_val=0.5,
        log_every_n_steps=1,
        logger=CSVLogger(folder),
        callbacks=[
            getattr(callbacks, bar)(),
            callbacks.ModelCheckpoint(monitor="val_loss", save_top_k=2),
            callbacks.EarlyStopping("val_loss", patience=4, min_delta=10),
            callbacks.WeightAveraging(),
            callbacks.LearningRateMonitor("step"),
            UnfreezeBody(),
        ],
    )
    validation = DataLoader(rows(50, seed=2), 16)
    trainer.fit(model, DataLoader(rows(150, seed=1), 8, shuffle=True), validation)
    outcome = {"hash": weights_hash(model), "step": trainer.global_step, "epoch": trainer.current_epoch}
    (outcome["best"],) = trainer.test(dataloaders=validation, ckpt_path="best", verbose=False)
    print("\n" + json.dumps(outcome))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))

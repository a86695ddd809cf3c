"""Trains a tiny BERT with `Trainer`, and then resumes from the checkpoint in the middle.

pip install -r requirements/accelerate.txt
anygpu run --cuda-as-ocl hf_trainer.py
python hf_trainer.py
"""

import observe
import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

set_seed(0)
data = [{"input_ids": row, "labels": row[0] % 2} for row in torch.randint(50, (24, 8))]
sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
# The device draws other random numbers than the CPU, so there is no dropout.
config = BertConfig(
    **sizes, num_hidden_layers=1, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0
)


class Watch(TrainerCallback):
    def __init__(self):
        self.draws = []

    def on_step_end(self, args, state, control, **_):
        self.draws.append(torch.rand((), device=args.device).item())
        observe.step()


def train(checkpoint):
    arguments = TrainingArguments(
        "run",
        use_cpu=observe.cpu,
        num_train_epochs=2,
        learning_rate=1e-2,
        logging_steps=1,
        save_steps=3,
        report_to="none",
    )
    watch, model = Watch(), BertForSequenceClassification(config)
    trainer = Trainer(model, arguments, train_dataset=data, callbacks=[watch])
    trainer.train(resume_from_checkpoint=checkpoint)
    return trainer, watch.draws


first, first_draws = train(None)
resumed, resumed_draws = train("run/checkpoint-3")
assert resumed_draws == first_draws[3:], "the resumed run drew other random numbers"
logits = resumed.predict(data).predictions
torch.testing.assert_close(logits, first.predict(data).predictions)
observe.result("losses", [entry["loss"] for entry in first.state.log_history if "loss" in entry])
observe.result("logits", logits, tolerance=1e-3)

"""Runs fairseq-train on its arguments as a worker of `interleaving`, and times the whole loop."""

from fairseq.logging import metrics
from fairseq_cli import train

from benchmarks.interleaving import RoundTimer

validate_and_save = train.validate_and_save
timer = RoundTimer()
last_update = 0


def record_update(cfg, trainer, *args, **kwargs):
    """fairseq-train calls this after every step, also one that an overflow made it skip."""
    global last_update
    if trainer.get_num_updates() > last_update and trainer.is_data_parallel_master:
        last_update = trainer.get_num_updates()
        timer.record_update(int(metrics.get_meter("default", "wpb").val))
    return validate_and_save(cfg, trainer, *args, **kwargs)


train.validate_and_save = record_update

if __name__ == "__main__":
    train.cli_main()

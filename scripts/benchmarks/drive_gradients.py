"""Prints the error of one batch's gradient under fairseq-train's arguments, without dropout.

The reference is fairseq's own step in float32. The error of fairseq's step in the run's precision
is printed beside it, and shows how much is rounding.
"""

import copy
import itertools

import torch
from fairseq import options, tasks, utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer

from fairseq_ext.data.grouped_batches import get_length_groups

LOSS_SCALE = 4.0


def compute_gradient(model, criterion, groups, names) -> torch.Tensor:
    model = copy.deepcopy(model).train()
    for group in groups:
        (criterion(model, group)[0] * LOSS_SCALE).backward()
    return torch.cat([model.get_parameter(name).grad.flatten().float() for name in names])


def main() -> None:
    args = options.parse_args_and_arch(options.get_training_parser())
    args.dropout = 0.0
    cfg = convert_namespace_to_omegaconf(args)
    task = tasks.setup_task(cfg.task)
    model = task.build_model(cfg.model)
    criterion = task.build_criterion(cfg.criterion)
    trainer = Trainer(cfg, task, model, criterion)
    batches = trainer.get_train_iterator(epoch=1).next_epoch_itr()
    step = task.packed_step
    # The last batch replays a graph that an earlier one recorded, if their shapes agree.
    for batch in itertools.islice(batches, 4):
        groups = get_length_groups(batch)
        step.flat.zero_gradients()
        step.accumulate_gradients(step.pack_groups(groups), LOSS_SCALE)
    parameters = step.flat.parameters
    views = (step.flat.view_parameter(step.flat.gradients, value) for value in parameters.values())
    packed = torch.cat([view.flatten() for view in views])

    groups = utils.move_to_cuda(groups) if trainer.cuda else groups
    stock = compute_gradient(model, criterion, groups, parameters)
    expected = compute_gradient(copy.deepcopy(model).float(), criterion, groups, parameters)
    errors = [float((gradient - expected).norm() / expected.norm()) for gradient in (packed, stock)]
    print("errors:", *errors)


if __name__ == "__main__":
    main()

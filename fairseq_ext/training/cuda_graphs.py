"""Records a function of one input tensor once for each shape, and replays it."""

import logging
from collections.abc import Callable, Hashable
from typing import Protocol

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

# Batches of further shapes run without a graph.
MAX_GRAPH_COUNT = 128

Replay = Callable[[], Tensor]


class Recorder(Protocol):
    def record(self, function: Callable[[Tensor], Tensor], argument: Tensor) -> Replay:
        """Return a function that repeats the device work of `function(argument)`.

        Recording may run `function`, and must leave the random number generators unchanged.
        """


class CudaGraphRecorder:
    """All graphs share one memory pool, because only one runs at a time."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()

    def record(self, function: Callable[[Tensor], Tensor], argument: Tensor) -> Replay:
        graph = torch.cuda.CUDAGraph()
        with torch.random.fork_rng(devices=[argument.device]):
            # The warm-up compiles and initializes libraries, which a capture does not permit.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                function(argument)
            torch.cuda.current_stream().wait_stream(self._stream)
            # Other threads, such as NCCL's watchdog, may call CUDA during the capture.
            with torch.cuda.graph(
                graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local"
            ):
                output = function(argument)

        def replay() -> Tensor:
            graph.replay()
            return output

        return replay


class GraphCache:
    """Runs a step that accumulates gradients, which are proportional to `loss_scale`."""

    def __init__(self, recorder: Recorder, loss_scale: Tensor) -> None:
        self._recorder = recorder
        self._loss_scale = loss_scale
        self._max_graph_count = MAX_GRAPH_COUNT
        self._graphs: dict[Hashable, tuple[Tensor, Replay]] = {}

    def __len__(self) -> int:
        return len(self._graphs)

    def run(self, key: Hashable, function: Callable[[Tensor], Tensor], buffer: Tensor) -> Tensor:
        """Return `function` of the host tensor `buffer`, valid until the next call.

        `key` must cover every shape and Python value on which `function` depends.
        """
        if key not in self._graphs and len(self) < self._max_graph_count:
            self._record_graph(key, function, buffer)
        if key not in self._graphs:
            return function(buffer.to(self._loss_scale.device, non_blocking=True))
        argument, replay = self._graphs[key]
        argument.copy_(buffer, non_blocking=True)
        return replay()

    def _record_graph(
        self, key: Hashable, function: Callable[[Tensor], Tensor], buffer: Tensor
    ) -> None:
        argument = buffer.to(self._loss_scale.device, copy=True)
        loss_scale = self._loss_scale.clone()
        self._loss_scale.zero_()  # so that the warm-up adds no gradient
        try:
            self._graphs[key] = argument, self._recorder.record(function, argument)
        except torch.cuda.OutOfMemoryError:
            # A warm-up needs memory outside the graphs' pool. fairseq would skip the batch.
            logger.warning("recording a CUDA graph ran out of memory; continuing without graphs")
            self._graphs.clear()
            self._max_graph_count = 0
        finally:
            self._loss_scale.copy_(loss_scale)

"""Weights from device to device, through vLLM's own NCCL or CUDA IPC sender."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.hardware import VllmConfig
from stratagem.core.tasks import run_sync
from stratagem.sampling.connection import Connection
from stratagem.sampling.vllm.base import Weights


class Transfer:
    """Every rank gathers the tensors, and the first sends them."""

    def __init__(self, server: Connection, config: VllmConfig, weights: Weights) -> None:
        from vllm.distributed.weight_transfer import (
            HTTPVLLMWeightSyncClient,
            WeightTransferTrainerFactory,
        )

        self.server, self.backend = server, config.weights
        self.client = HTTPVLLMWeightSyncClient(server.url, config.timeout)
        try:
            self.engine = WeightTransferTrainerFactory.trainer_init(
                self._meeting(), client=self.client, source=_source(weights)
            )
        except OSError as error:
            raise self._failure(error) from error

    def send(self) -> None:
        try:
            self.engine.send_weights()
        except OSError as error:
            raise self._failure(error) from error

    def close(self) -> None:
        self.engine.shutdown()

    def _meeting(self) -> Any:
        from vllm.distributed.weight_transfer.ipc_engine import IPCTrainerInitInfo
        from vllm.distributed.weight_transfer.nccl_engine import NCCLTrainerInitInfo
        from vllm.utils.network_utils import get_ip, get_open_port

        if self.backend == "ipc":
            return IPCTrainerInitInfo(rank=ranks.rank())
        workers = run_sync(self.server.call("/get_world_size"))["world_size"]
        address, port = ranks.once(lambda: (get_ip(), get_open_port()))
        return NCCLTrainerInitInfo(
            master_address=address, master_port=port, world_size=workers + 1, rank=ranks.rank()
        )

    def _failure(self, error: Exception) -> StratagemError:
        return StratagemError(
            f"Cannot send weights to {self.server.url} over {self.backend}: {error}. Start it with "
            f"VLLM_SERVER_DEV_MODE=1 and --weight-transfer-config.backend={self.backend}, "
            "or set engine.vllm.weights=disk."
        )


def _source(weights: Weights) -> Any:
    from vllm.distributed.weight_transfer import ParamMeta, WeightSource

    class Source(WeightSource):
        def metadata(self) -> list[Any]:
            return [ParamMeta(name, weights.dtype, s) for name, s in weights.shapes().items()]

        def __iter__(self) -> Iterator[tuple[str, Tensor]]:
            return ((name, tensor.to(weights.dtype)) for name, tensor in weights.tensors())

    return Source()

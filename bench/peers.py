"""The same pooling in other engines."""

import tempfile
from pathlib import Path

import torch
from torch import Tensor

from bench.timing import Call
from bench.workloads import Pool


def compiled(pool: Pool) -> Pool:
    torch.compiler.reset()  # Every workload shares one lambda, which would hit the recompile limit.
    return torch.compile(pool, fullgraph=True, dynamic=False)


class _Model(torch.nn.Module):
    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self.pool = pool

    def forward(self, x: Tensor) -> object:
        return self.pool(x)


def inference_engines(pool: Pool, x: Tensor) -> dict[str, Call]:
    """Returns ONNX Runtime and OpenVINO on torch's export, or nothing if torch has none."""
    import onnxruntime
    import openvino

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pool.onnx")
        try:
            # The newer exporter turns global pooling into reductions, which both run slower.
            torch.onnx.export(_Model(pool).eval(), (x,), path, input_names=["x"], dynamo=False)
        except torch.onnx.OnnxExporterError:
            return {}
        threads = torch.get_num_threads()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        config["ENABLE_CPU_PINNING"] = False  # It would pin this process's main thread too.
        request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
    array = x.numpy()
    return {
        "onnxruntime": lambda: session.run(None, {"x": array}),
        "openvino": lambda: request.infer([array], share_inputs=True, share_outputs=True),
    }

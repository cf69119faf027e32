"""The suites. Each lists cases, and `bench.runner` times them."""

from bench.suites import (
    builds,
    cliffs,
    compiled,
    layers,
    onnx,
    order,
    programs,
    recipes,
    sweep,
    tiny,
)

PUBLISHED_SUITES = {
    "programs": programs.SUITE,
    "layers": layers.SUITE,
    "tiny": tiny.SUITE,
    "sweep": sweep.SUITE,
    "cliffs": cliffs.SUITE,
    "compiled_programs": programs.COMPILED,
    "compiled": compiled.SUITE,
    "onnx": onnx.SUITE,
    "recipes": recipes.SUITE,
    "order": order.SUITE,
}
SUITES = PUBLISHED_SUITES | {"builds": builds.SUITE, "inductor": layers.AGAINST_INDUCTOR}

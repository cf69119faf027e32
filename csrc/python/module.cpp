// The module _C as one translation unit. Parsing torch's headers is most of the time that any of
// these takes, so together they compile three times as fast.
#include "ops/backend.cpp"
#include "ops/checks.cpp"
#include "ops/layout.cpp"
#include "ops/library.cpp"
#include "ops/pooling_call.cpp"
#include "ops/windows.cpp"
#include "python/bindings.cpp"
#include "switch/arguments.cpp"
#include "switch/derivative.cpp"
#include "switch/pooling.cpp"
#include "switch/switch.cpp"

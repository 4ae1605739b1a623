#include "tools/infer/commands.h"

int main(int argc, char** argv) { return kgen::run_inference("kgen-infer", {argv + 1, argv + argc}); }

// The FFI entry points. They check everything that the kernels rely on, and trust no caller.
// They share one object file, since XLA's header is slow to compile.
#include "handlers/boxes.h"
#include "handlers/axes.h"
#include "handlers/links.h"
#include "handlers/rows.h"
#include "handlers/windows.h"

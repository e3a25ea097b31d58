// GNUstep asks for this header, which GCC's runtime of Objective-C lacks.
#pragma once

#include <Block.h>

// The version of this release. The Makefile reads it here too.
#pragma once

#define PHASOR_VERSION "0.1.0"

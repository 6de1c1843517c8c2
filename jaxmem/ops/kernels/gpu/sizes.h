// Every kernel's last parameter, which launcher.cc fills in.
#pragma once

struct Sizes {
  int length, heads, key_heads;
  float epsilon;  // If positive, q and k are normalised with it.
};

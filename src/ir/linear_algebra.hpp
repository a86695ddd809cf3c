#pragma once

// Appends factorisations of the last two dimensions, as loops over columns.

#include "ir/graph.hpp"

namespace anygpu {

/// As LAPACK's geqrf: R on and above the diagonal with the reflectors below it, and their factors.
Values householder_qr(Graph& graph, Value matrix);

/// As LAPACK's orgqr: the first columns of the product of the reflectors.
Value householder_product(Graph& graph, Value reflectors, Value factors);

}  // namespace anygpu

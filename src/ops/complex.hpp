#pragma once

#include "ops/expression.hpp"

// A complex number is 64 bits, the real part first. It is moved as a whole, and computed on in
// parts. The functions that take one apart take real numbers too.
namespace anygpu {

Expr complex_of(const Expr& real, const Expr& imag);
Expr real_part(const Expr& z);
Expr imag_part(const Expr& z);
Expr conjugate(const Expr& z);
Expr squared_magnitude(const Expr& z);
/// Of two real numbers. It neither overflows nor vanishes on the way.
Expr hypotenuse(const Expr& a, const Expr& b);

/// What apply() does for complex operands. They are ordered by their real parts, and then by their
/// imaginary parts.
Expr apply_to_complex(Fn fn, const Exprs& operands);

/// A complex product from four real ones, or two where an operand was real.
Expr multiply_in_parts(const Expr& a, const Expr& b,
                       const std::function<Expr(const Expr&, const Expr&)>& multiply);

}  // namespace anygpu

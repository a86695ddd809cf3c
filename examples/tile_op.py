"""An op that no framework has, written in Tile: each point's city-block distance to each centre.

It runs on NumPy arrays, and then JAX moves the centres by its derived gradient.

anygpu run examples/tile_op.py
"""

import anygpu
import jax
import numpy as np

nearest = anygpu.tile("""
function (Points[N, D], Centres[K, D]) -> (Mean) {
    Distance[n, k: N, K] = +(abs(Points[n, d] - Centres[k, d]));
    Least[n: N] = <(Distance[n, k]);
    Total[] = +(Least[n]);
    Mean = Total / N;
}
""")


def main() -> None:
    random = np.random.default_rng(0)
    truth = random.uniform(-4, 4, (4, 8))
    points = (truth.repeat(256, axis=0) + random.normal(0, 0.1, (1024, 8))).astype("float32")
    centres = (truth + random.normal(0, 1, truth.shape)).astype("float32")
    print(f"mean distance before: {nearest(points, centres):.2f}")

    gradient = jax.jit(jax.grad(nearest, argnums=1))
    for _ in range(100):
        centres = centres - 0.2 * gradient(points, centres)
    print(f"mean distance after: {nearest(points, centres):.2f}")


if __name__ == "__main__":
    main()

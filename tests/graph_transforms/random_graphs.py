"""Random graphs. Where all sizes are equal, only values can show that axes were mixed up."""

import numpy as np

from schemas import builder as b
from schemas import dims, ops
from schemas.graph import constant
from tests.graphs import OPEN_SIZE, model_of, placeholder

SIZES = {
    "equal": [OPEN_SIZE],
    "units": [OPEN_SIZE, OPEN_SIZE, 1],
    "open": [OPEN_SIZE, OPEN_SIZE, 1, dims.symbol("N")],
}


def random_model(random, sizes):
    ranks = [4, *random.choices([1, 2, 3, 4], k=random.randint(0, 2))]
    inputs = [placeholder(*random.choices(sizes, k=rank)) for rank in ranks]
    pool = list(inputs)
    for _ in range(random.randint(3, 16)):
        x = random.choice(pool if random.random() < 0.3 else pool[-1:])
        y = random.choice(STEPS)(random, x, pool)
        if y is not None and 0 < y.rank <= 5:
            pool.append(y)
    return model_of(inputs, [pool[-1], *random.choices(pool, k=random.randint(0, 2))])


def _noise(random, *shape):
    return np.random.default_rng(random.getrandbits(32)).uniform(-1, 1, shape).astype("f")


def _transpose(random, x, pool):
    return b.transpose(x, random.sample(range(x.rank), x.rank))


def _window(random, x, pool):
    axis = random.choice([1, 1, 3])
    if x.rank != 4 or not isinstance(c := x.shape[axis], int):
        return None
    x, padding = b.move_axis(x, axis, -1), "SAME"
    if random.random() < 0.3:
        x, padding = b.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), "VALID"
    spec, shape = random.choice([
        (ops.CONV_2D, (c, 3, 3, c)), (ops.DEPTHWISE_CONV_2D, (1, 3, 3, c)),
        (ops.MAX_POOL_2D, None), (ops.AVERAGE_POOL_2D, None),
    ])  # fmt: skip
    if shape:
        y = spec(x, _noise(random, *shape) / 2, _noise(random, c), padding=padding)
    else:
        y = spec(x, filter_height=3, filter_width=3, padding=padding)
    return b.move_axis(y, -1, axis)


def _unary(random, x, pool):
    return random.choice([ops.RELU, ops.RELU6, ops.TANH, ops.NEG, ops.SOFTMAX])(x)


def _with_constant(random, x, pool):
    tail = x.shape[random.randint(0, x.rank) :]
    k = _noise(random, *(random.choice([1, d]) if isinstance(d, int) else 1 for d in tail))
    return random.choice([ops.ADD, ops.MUL, ops.SUB, ops.MAXIMUM])(*random.sample([x, k], 2))


def _binary(random, x, pool):
    def fits(y):
        return all(
            p == q or 1 in (p, q) for p, q in zip(x.shape[::-1], y.shape[::-1], strict=False)
        )

    y = random.choice(list(filter(fits, pool)))
    if random.random() < 0.2:
        return ops.SELECT_V2(ops.GREATER(ops.ABS(y), -1), x, y)
    return random.choice([ops.ADD, ops.MUL, ops.SUB, ops.MINIMUM])(*random.sample([x, y], 2))


def _reshape(random, x, pool):
    axis = random.randrange(x.rank)
    merged = (*x.shape[:axis], dims.product(x.shape[axis : axis + 2]), *x.shape[axis + 2 :])
    return random.choice([
        b.reshape(ops.TANH(b.reshape(x, merged)), x.shape),
        b.reshape(x, random.sample(x.shape, x.rank)),
        b.reshape(x, [dim for dim in x.shape if dim != 1]),
        b.expand_dims(x, axis),
    ])  # fmt: skip


def _grow_and_cut(random, x, pool):
    """Doubles one axis, and takes half of it again."""
    axis = random.randrange(x.rank)
    size, other = x.shape[axis], random.choice([y for y in pool if y.shape == x.shape])
    amounts = [(1, size - 1) if i == axis else (0, 0) for i in range(x.rank)]
    wide = random.choice([
        ops.CONCATENATION(x, other, axis=axis - random.choice([0, x.rank])),
        ops.TILE(x, [1 + (i == axis) for i in range(x.rank)]),
        b.pad(x, amounts, random.choice([0, 0.5])),
    ])  # fmt: skip
    return random.choice([
        ops.SUB(*b.split(wide, [size, size], axis)),
        b.narrow(wide, axis, 1, size),
        b.sliced(wide, {axis: random.choice([slice(1, None, 2), slice(None, None, -2)])}),
    ])  # fmt: skip


def _along_axis(random, x, pool):
    axis = random.randrange(-x.rank, x.rank)
    size = x.shape[axis]
    indices = random.choices(range(size if isinstance(size, int) else 1), k=OPEN_SIZE)
    return random.choice([
        ops.GATHER(x, constant(indices, "int32"), axis=axis % x.rank, batch_dims=0),
        b.along_last_axis(ops.SOFTMAX, x, axis),
        ops.CUMSUM(x, axis),
        ops.REVERSE_V2(x, [axis % x.rank]),
    ])  # fmt: skip


def _reduce(random, x, pool):
    axes = random.sample(range(-x.rank, 0), random.randint(1, min(2, x.rank)))
    spec = random.choice([ops.MEAN, ops.SUM, ops.REDUCE_MAX])
    return spec(x, axes, keep_dims=random.random() < 0.5)


def _dense(random, x, pool):
    width = dims.product(x.shape[random.randrange(x.rank) :])
    if not isinstance(width, int):
        return None
    weights, bias = _noise(random, OPEN_SIZE, width) / width**0.5, _noise(random, OPEN_SIZE)
    if width == x.shape[-1] and random.random() < 0.5:
        return ops.FULLY_CONNECTED(x, weights, bias, keep_num_dims=True)
    return ops.FULLY_CONNECTED(b.reshape(x, (-1, width)), weights, bias)


STEPS = [
    *[_transpose, _window, _with_constant, _binary, _grow_and_cut] * 2,
    *[_unary, _reshape, _along_axis, _reduce, _dense],
]

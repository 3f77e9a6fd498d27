import numpy as np
from hypothesis import strategies as st

from tests.api.registry import Call, case, exempt
from tests.oracle import arrays, broadcastable, dtypes

exempt("ops/test_transforms.py", "get_op", "list_ops")
exempt("ops/test_registering.py", "register_op")
exempt("ops/test_store.py", "store")
exempt("ops/test_symbolic.py", "symbol", "placeholder", "bind", "function")


@case("transform")
def transforms(draw, name):
    x = draw(arrays(dtypes("iuf")))
    op, extra, oracle = draw(
        st.sampled_from(
            [
                ("cube", (), lambda x: x * x * x),
                ("one_minus", (), lambda x: 1 - x),
                ("relu", (), lambda x: np.maximum(x, 0)),
                ("clip", (1, "3"), lambda x: np.clip(x, 1, 3)),
            ]
        )
    )
    return Call(lambda xp, x: xp.transform(op, x, *extra), x, oracle=oracle, signed_zeros=False)


@case("scalar_op")
def scalar_ops(draw, name):
    x = draw(arrays(dtypes("iuf")))
    op, oracle = draw(st.sampled_from([("add", np.add), ("rsubtract", lambda x, s: s - x), ("less", np.less)]))
    return Call(
        lambda xp, x, s: xp.scalar_op(op, x, s), x, np.array([[3.0]]), oracle=lambda x, s: oracle(x, int(s.item()))
    )


@case("apply_op")
def applied(draw, name):
    x = draw(arrays(dtypes("if")))
    y = draw(arrays(dtypes("if"), broadcastable(x.shape)))
    return Call(lambda xp, x, y: xp.apply_op("rdivide", x, y), x, y, oracle=lambda x, y: y / x)


@case("scale")
def scaled(draw, name):
    inputs = draw(st.lists(arrays(dtypes("iuf")), min_size=1, max_size=3))
    return Call(lambda xp, *xs: xp.scale(xs, 3.0), *inputs, oracle=lambda *xs: [x * 3 for x in xs])


@case("grad", "value_and_grad", "vjp")
def gradients(draw, name):
    x = draw(arrays("float64", special=False))

    def function(xp, x):
        def loss(x):
            return xp.sum(xp.flip(x) * x)

        if name == "vjp":
            return xp.vjp(loss, x)[1](1.0)[0]
        return xp.grad(loss)(x) if name == "grad" else xp.value_and_grad(loss)(x)[1]

    return Call(function, x, oracle=lambda x: 2 * np.flip(x))

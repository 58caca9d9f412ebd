"""`torch.compile(..., backend="tilesat")` gives PyTorch's results."""

import pytest

import tilesat

torch = pytest.importorskip("torch", reason="it needs the torch extra")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


class Small(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.mix = torch.nn.Embedding(50, 32), torch.nn.Linear(32, 32)
        self.norm = torch.nn.BatchNorm1d(32)

    def forward(self, tokens):
        x = self.norm(self.mix(self.table(tokens)).cumsum(0))[None]
        x = torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
        return x, x.argmax(-1)


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def assert_agree(compiled, model, *arguments):
    torch.testing.assert_close(compiled(*arguments), model(*arguments), rtol=1e-4, atol=1e-4)


def test_a_model_follows_its_weights_and_its_shapes():
    model, tokens = Small().eval(), torch.randint(50, (9,))
    compiled = torch.compile(model, backend="tilesat")
    assert_agree(compiled, model, tokens)
    model.mix.weight.data.neg_()
    assert_agree(compiled, model, tokens)
    assert_agree(compiled, model, tokens[::2])
    with pytest.raises(tilesat.Error, match="index must be smaller"):
        compiled(tokens + 50)


def test_a_frozen_model_is_compiled_again_for_new_weights():
    model, x = torch.nn.Linear(32, 32).bfloat16(), torch.randn(4, 32).bfloat16()
    compiled = torch.compile(model, backend="tilesat", options={"freeze": True})
    for _ in range(2):
        torch.testing.assert_close(compiled(x), model(x), rtol=0.02, atol=0.02)
        model.load_state_dict(torch.nn.Linear(32, 32).state_dict())


def test_an_input_that_is_changed_in_place():
    x = torch.ones(3)
    doubled = torch.compile(lambda x: x.add_(1) * 2, backend="tilesat")(x)
    assert (x.tolist(), doubled.tolist()) == ([2] * 3, [4] * 3)


def test_gradients_are_refused():
    with torch.enable_grad(), pytest.raises(tilesat.InputError, match="no_grad"):
        torch.compile(torch.nn.Linear(2, 2), backend="tilesat")(torch.ones(2))

"""The networks of `benchmarks.networks`, and their export. Each gives a module and its inputs."""

import numpy as np
import torch
import transformers
from torch import nn
from torch_mlir import fx

TOKENS = 128


class FirstOutput(nn.Module):
    def __init__(self, model, **keywords):
        super().__init__()
        self.model, self.keywords = model, keywords
        for module in model.modules():  # torch-mlir looks for every buffer in the state
            module._non_persistent_buffers_set.clear()

    def forward(self, x):
        return self.model(x, **self.keywords)[0]


def perceptron(rows):
    sizes = [(784, 1024), (1024, 1024), (1024, 10)]
    layers = [each for pair in sizes for each in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1]), torch.randn(rows, 784)


def vision(model):
    return FirstOutput(model), torch.randn(1, 3, 224, 224)


def resnet18():
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    config = transformers.ResNetConfig(layer_type="basic", **sizes)
    return vision(transformers.ResNetForImageClassification(config))


def mobilenet_v2():
    config = transformers.MobileNetV2Config(tf_padding=False, initializer_range=0.1)
    return vision(transformers.MobileNetV2ForImageClassification(config))


def text(kind, name, tokens=TOKENS, **keywords):
    model = kind.from_pretrained(name, dtype=torch.float32)
    return FirstOutput(model, **keywords), torch.randint(1000, 20000, (1, tokens))


def language_model(name, tokens=TOKENS):
    return text(transformers.AutoModelForCausalLM, name, tokens, use_cache=False)


MODELS = {
    "mlp_1": lambda: perceptron(1),
    "mlp_64": lambda: perceptron(64),
    "resnet18": resnet18,
    "resnet50": lambda: vision(
        transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    ),
    "mobilenet_v2": mobilenet_v2,
    "minilm": lambda: text(transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2"),
    "distilgpt2": lambda: language_model("distilbert/distilgpt2"),
    "smollm2": lambda: language_model("HuggingFaceTB/SmolLM2-135M-Instruct"),
}


def export(name, folder):
    """The model for tilesat, for ONNX's runtimes and for PyTorch; its input and its result."""
    torch.manual_seed(0)
    model, x = MODELS[name]()
    model.eval().requires_grad_(False)
    program = torch.export.export(model, (x,))
    torch.export.save(program, folder / f"{name}.pt2")
    torch.onnx.export(model, (x,), folder / f"{name}.onnx", verbose=False)
    module = fx.export_and_import(program, output_type="linalg-on-tensors")
    (folder / f"{name}.mlir").write_text(str(module))
    np.savez(folder / f"{name}.npz", x=x, y=model(x))

"""Neurons, layers and losses."""

from typing import TYPE_CHECKING

from tinygrad_ann.nn.activations import (
    ELU,
    GELU,
    RBF,
    Identity,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from tinygrad_ann.nn.attention import MultiheadAttention
from tinygrad_ann.nn.calling import activations, functional_call
from tinygrad_ann.nn.convolution import (
    AvgPool1d,
    AvgPool2d,
    Conv1d,
    Conv2d,
    Flatten,
    MaxPool1d,
    MaxPool2d,
)
from tinygrad_ann.nn.dense import MLP, Layer, Linear, Neuron
from tinygrad_ann.nn.dropout import Dropout
from tinygrad_ann.nn.embedding import Embedding
from tinygrad_ann.nn.losses.binary import binary_cross_entropy, binary_cross_entropy_with_logits
from tinygrad_ann.nn.losses.classes import cross_entropy, hinge_loss, nll_loss, one_hot
from tinygrad_ann.nn.losses.divergence import kl_div
from tinygrad_ann.nn.losses.regression import huber_loss, l1_loss, mse_loss
from tinygrad_ann.nn.module import Buffer, Module, Parameter
from tinygrad_ann.nn.normalization import BatchNorm1d, BatchNorm2d, GroupNorm, LayerNorm, RMSNorm
from tinygrad_ann.nn.overview import summary
from tinygrad_ann.nn.penalties import l1_penalty, l2_penalty
from tinygrad_ann.nn.pytorch_hints import explain as _explain
from tinygrad_ann.nn.recurrent import GRU, LSTM, RNN
from tinygrad_ann.nn.resizing import AdaptiveAvgPool2d, Upsample
from tinygrad_ann.nn.sequential import Sequential
from tinygrad_ann.nn.transformer import TransformerEncoderLayer
from tinygrad_ann.nn.transposed import ConvTranspose1d, ConvTranspose2d

__all__ = [
    "Module",
    "Parameter",
    "Buffer",
    "Sequential",
    "Neuron",
    "Layer",
    "MLP",
    "Linear",
    "Identity",
    "ReLU",
    "Tanh",
    "Sigmoid",
    "Softplus",
    "RBF",
    "LeakyReLU",
    "ELU",
    "GELU",
    "SiLU",
    "Softmax",
    "LogSoftmax",
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "MaxPool1d",
    "MaxPool2d",
    "AvgPool1d",
    "AvgPool2d",
    "AdaptiveAvgPool2d",
    "Upsample",
    "Flatten",
    "Dropout",
    "BatchNorm1d",
    "BatchNorm2d",
    "LayerNorm",
    "GroupNorm",
    "RMSNorm",
    "Embedding",
    "RNN",
    "LSTM",
    "GRU",
    "MultiheadAttention",
    "TransformerEncoderLayer",
    "summary",
    "activations",
    "functional_call",
    "mse_loss",
    "l1_loss",
    "huber_loss",
    "hinge_loss",
    "cross_entropy",
    "nll_loss",
    "kl_div",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "l1_penalty",
    "l2_penalty",
    "one_hot",
]

if not TYPE_CHECKING:  # a type checker would accept every name
    __getattr__ = _explain

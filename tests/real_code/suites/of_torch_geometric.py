"""Graph layers on a batch of two small graphs."""

import pytest
import torch
from torch import nn
from torch_geometric import nn as gnn
from torch_geometric.data import Batch, Data


@pytest.fixture
def graph():
    path = torch.tensor([[0, 1, 1, 2, 2, 3], [1, 0, 2, 1, 3, 2]])
    ring = torch.tensor([[0, 1, 2], [1, 2, 0]])
    graphs = [
        Data(torch.randn(count, 4), edges, torch.randn(edges.shape[1], 3))
        for count, edges in ((4, path), (3, ring))
    ]
    return Batch.from_data_list(graphs)


CONVOLUTIONS = {
    "gcn": lambda: gnn.GCNConv(4, 6),
    "lazy gcn": lambda: gnn.GCNConv(-1, 6),
    "sage": lambda: gnn.SAGEConv(4, 6),
    "sage max": lambda: gnn.SAGEConv(4, 6, aggr="max"),
    "gat": lambda: gnn.GATConv(4, 3, heads=2),
    "gatv2": lambda: gnn.GATv2Conv(4, 3, heads=2),
    "gin": lambda: gnn.GINConv(nn.Sequential(nn.Linear(4, 6), nn.Tanh())),
    "cheb": lambda: gnn.ChebConv(4, 6, K=2),
    "graph": lambda: gnn.GraphConv(4, 6),
    "transformer": lambda: gnn.TransformerConv(4, 3, heads=2),
    "edge": lambda: gnn.EdgeConv(nn.Linear(8, 6)),
    "sgc": lambda: gnn.SGConv(4, 6, K=2),
    "gated": lambda: gnn.GatedGraphConv(6, 2),
    "model": lambda: gnn.GCN(4, 6, num_layers=2),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name, graph):
    assert CONVOLUTIONS[name]()(graph.x, graph.edge_index).shape == (7, 6)


def test_edge_features(graph):
    for layer in gnn.NNConv(4, 4, nn.Linear(3, 16)), gnn.CGConv(4, dim=3):
        assert layer(graph.x, graph.edge_index, graph.edge_attr).shape == (7, 4)
    kinds = torch.randint(2, (9,))
    assert gnn.RGCNConv(4, 4, 2)(graph.x, graph.edge_index, kinds).shape == (7, 4)


@pytest.mark.parametrize("kind", [gnn.GraphNorm, gnn.LayerNorm, gnn.InstanceNorm])
def test_norm(kind, graph):
    assert kind(4)(graph.x, graph.batch).shape == (7, 4)


def test_other_norms(graph):
    assert gnn.PairNorm()(graph.x, graph.batch).shape == (7, 4)
    assert gnn.BatchNorm(4)(graph.x).shape == (7, 4)


AGGREGATIONS = {
    "softmax": lambda: gnn.aggr.SoftmaxAggregation(learn=True),
    "std": gnn.aggr.StdAggregation,
    "power mean": lambda: gnn.aggr.PowerMeanAggregation(p=2.0),
    "attention": lambda: gnn.aggr.AttentionalAggregation(nn.Linear(4, 1)),
    "set2set": lambda: gnn.aggr.Set2Set(4, 2),
}


@pytest.mark.parametrize("name", AGGREGATIONS)
def test_aggregation(name, graph):
    assert len(AGGREGATIONS[name]()(graph.x, graph.batch)) == 2


def test_pooling(graph):
    assert len(gnn.TopKPooling(4)(graph.x, graph.edge_index, batch=graph.batch)[0]) == 4


def test_dense():
    adjacency = (torch.rand(2, 5, 5) < 0.4).float()
    assert gnn.DenseGCNConv(4, 6)(torch.randn(2, 5, 4), adjacency).shape == (2, 5, 6)


def test_encodings():
    assert gnn.PositionalEncoding(8)(torch.tensor([1.0, 2.0, 3.0])).shape == (3, 8)

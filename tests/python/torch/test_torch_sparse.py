"""Sparse gradients and sparse products run on the device."""

import functools

import pytest
import torch
from torch import nn

pytestmark = [pytest.mark.usefixtures("all_on_device"), pytest.mark.filterwarnings("ignore:Sparse")]
OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "momentum": functools.partial(torch.optim.SGD, momentum=0.9),
    "adagrad": torch.optim.Adagrad,
    "adam": torch.optim.SparseAdam,
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_tables_with_sparse_gradients_train_as_on_the_cpu(name):
    def run(device):
        torch.manual_seed(0)
        table = nn.Embedding(5, 3, padding_idx=2, sparse=True).to(device)
        optimizer = OPTIMIZERS[name](table.parameters(), 0.1)
        for step, rows in enumerate(([1, 1, 3, 2], [0, 3, 4, 2], [4, 4, 4, 2])):
            optimizer.zero_grad(set_to_none=step < 2)
            for _ in range(2):
                table(torch.tensor(rows, device=device)).sin().sum().backward()
            assert table.weight.grad.is_sparse
            optimizer.step()
        return table.weight, table.weight.grad.to_dense()

    torch.testing.assert_close(run("ocl"), run("cpu"), check_device=False)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_a_sparse_matrix_multiplies_from_either_side(layout):
    matrix, x = torch.randn(6, 9) * (torch.rand(6, 9) < 0.4), torch.randn(9, 4)
    matrix[2], matrix[:, 0] = 0, 0

    def run(matrix, x):
        y = torch.addmm(x[:1], matrix, x.requires_grad_(), beta=2, alpha=-1)
        return y, y.T @ matrix, *torch.autograd.grad((matrix @ x).square().sum(), x)

    found = run(matrix.to_sparse(layout=layout).to("ocl"), x.to("ocl"))
    torch.testing.assert_close(found, run(matrix, x), check_device=False)


def test_repeated_entries_add_up_and_what_is_not_stored_is_not_read():
    indices, values = torch.tensor([[2, 0, 2, 1], [1, 3, 1, 1]]), torch.tensor([1.0, 2, 4, 8])
    x = torch.tensor([[torch.inf], [1], [torch.nan], [3]])

    def run(device):
        matrix = torch.sparse_coo_tensor(indices, values, (3, 4), check_invariants=True).to(device)
        whole = (matrix - matrix / 4).coalesce()
        return torch.sparse.mm(matrix, x.to(device)), whole.indices(), whole.values()

    torch.testing.assert_close(run("ocl"), run("cpu"), check_device=False)


def test_a_dense_tensor_becomes_a_list_of_its_entries():
    x = torch.randn(4, 5, 2) * (torch.rand(4, 5, 1) < 0.4)
    x[0, 0, 1], x[2] = torch.nan, 0

    def parts(x):
        lists = x.to_sparse(), x.to_sparse(1), x.mT.to_sparse(dense_dim=1), x[2].to_sparse()
        return [(one.indices(), one.values()) for one in lists]

    torch.testing.assert_close(parts(x.to("ocl")), parts(x), check_device=False, equal_nan=True)

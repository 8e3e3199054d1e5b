"""Functions of split tensors give the results and the gradients of one process."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sparktf import SparkTFError
from sparktf.backends.torch.split.dispatch import as_batch
from sparktf.backends.torch.split.share import Share
from sparktf.backends.torch.split.tensors import whole
from tests.support.fake_workers import on_fake_workers

pytestmark = pytest.mark.timeout(60)
ROWS = 7
torch.manual_seed(0)
X = torch.randn(ROWS, 4, 6, dtype=torch.float64)
IDS = torch.arange(ROWS * 4).view(ROWS, 4) % 5


def on_workers(work, size=3):
    """What `work(split)` gives on each worker, with its share."""

    def worker(collectives):
        share = Share(collectives.transport, ROWS)
        gather, share.gathers = share.gather, []
        share.gather = lambda own: share.gathers.append(own.shape) or gather(own)

        def split(tensor):
            return as_batch(tensor[share.start : share.start + share.count].clone(), share)

        return work(split), share

    results = on_fake_workers(size, worker)
    for each in results:
        if isinstance(each, Exception) and "a peer has failed" not in str(each):
            raise each
    return results


def outcome(function, module, split):
    x, ids = split(X).requires_grad_(), split(IDS)
    weights = list(module.parameters()) if module else []
    result = function(module, x * 1, ids) if module else function(x * 1, ids)
    loss = (result.sin() * result).sum()
    gradients = torch.autograd.grad(loss, [x, *weights], allow_unused=True)
    state = list(module.buffers()) if module else []
    gathers = len(x.share.gathers) if hasattr(x, "share") else 0
    return whole([result.detach(), *gradients, *state]), gathers


def changed_through_views(x, ids):
    first = x.transpose(0, 1)[1]
    x[2:4, :, 0] = 5
    first.mul_(2)
    x[0] += x[1:].mean(0)
    return x + first[:, None]


def reshaped_in_place(x, ids):
    x = x.detach() + 1
    return x.transpose_(0, 2).unsqueeze_(0).sum(1)


def branching(x, ids):
    return x * 2 if (x > 2).any() and ids.tolist()[-1][0] == 4 else x / len(x)


def attention(x, ids):
    heads = x.view(ROWS, 4, 2, 3).transpose(1, 2)
    mask = (ids > 0)[:, None, None]
    return F.scaled_dot_product_attention(heads, heads, heads, mask).transpose(1, 2).flatten(1)


APART = {
    "elementwise": lambda x, ids: torch.where(ids[..., None] > 1, x.exp(), X[0]) - X,
    "along other axes": lambda x, ids: x.softmax(1).cumsum(2).sort(1)[0].amax(-1),
    "time first": lambda x, ids: (x.transpose(0, 1).reshape(-1, 6) @ X[0].T).view(4, ROWS, 4),
    "pieces": lambda x, ids: torch.stack([*x.unbind(1), torch.cat(x[:, 0].chunk(2, 1), 1)]),
    "picked": lambda x, ids: x.gather(2, ids[..., None]).repeat(1, 1, 2),
    "centred": lambda x, ids: x - x.mean(0) / x.square().sum(),
    "product over rows": lambda x, ids: x[:, 0].T @ x[:, 1],
    "einsum": lambda x, ids: torch.einsum("bij,bkj->kbi", x, x),
    "attention": attention,
    "cross entropy": lambda x, ids: F.cross_entropy(x.flatten(0, 1), ids.flatten(), ignore_index=0),
    "weighted classes": lambda x, ids: F.cross_entropy(x.mT, ids, X[0, 0].abs()),
    "resampled": lambda x, ids: F.interpolate(F.max_pool2d(F.pad(x, [1, 1])[:, None], 2), (5, 5)),
    "reshaped in place": lambda x, ids: reshaped_in_place(x, ids).sum() * x,
}
MIXING = {
    "in-batch scores": lambda x, ids: (x[:, 0] @ x[:, 1].T).logsumexp(0),
    "pairs": lambda x, ids: x[1:].view(3, 2, 4, 6).prod(1),
    "shifted": lambda x, ids: x.roll(1, 0) * x.flip(0).cumsum(0),
    "chosen by values": lambda x, ids: x[ids > 2].std(0),
    "hardest": lambda x, ids: x.sum([1, 2]).topk(3)[0],
    "row by row": lambda x, ids: torch.stack([row.norm() * at for at, row in enumerate(x)]),
    "changed through views": changed_through_views,
    "branching": branching,
    "across rows and positions": lambda x, ids: x.view(4, ROWS, 6).softmax(1),
}


@pytest.mark.parametrize("name", [*APART, *MIXING])
def test_a_function_of_rows(name):
    function = (APART | MIXING)[name]
    expected, _ = outcome(function, None, torch.clone)
    for (found, gathers), share in on_workers(lambda split: outcome(function, None, split)):
        torch.testing.assert_close(found, expected)
        assert bool(gathers) == (name in MIXING), share.gathering_operations


def frozen_statistics():
    return nn.BatchNorm1d(4).eval()


MODULES = {
    "batch norm": lambda: nn.Sequential(nn.Conv1d(4, 3, 2), nn.BatchNorm1d(3), nn.ReLU(True)),
    "batch norm without weights": lambda: nn.BatchNorm1d(4, momentum=None, affine=False),
    "frozen statistics": frozen_statistics,
    "group norm": lambda: nn.GroupNorm(2, 4),
    "encoder": lambda: nn.TransformerEncoderLayer(6, 2, 8, dropout=0.0, batch_first=True),
    "gru": lambda: nn.GRU(6, 3, batch_first=True),
    "lstm": lambda: nn.LSTM(6, 3, batch_first=True, bidirectional=True),
}


@pytest.mark.parametrize("name", MODULES)
def test_a_module_runs_on_its_own_rows(name):
    dtype = torch.float32 if name == "lstm" else torch.float64  # as oneDNN's kernel needs
    state = MODULES[name]().state_dict()

    def call(module, x, ids):
        result = module(x.to(dtype))
        return result[0] if isinstance(result, tuple) else result

    def work(split):
        module = MODULES[name]()
        module.load_state_dict(state)
        return outcome(call, module.to(dtype), split)

    expected, _ = work(torch.clone)
    for (found, gathers), share in on_workers(work):
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)
        # A GRU's first step adds to its initial state in place, and that has all rows.
        assert gathers == (2 if name == "gru" else 0), share.gathering_operations


def test_a_draw_is_that_of_one_process():
    def work(split):
        generator = torch.Generator().manual_seed(1)
        noise = torch.empty_like(split(X).transpose(0, 1)).normal_(generator=generator)
        return whole([noise, torch.bernoulli(split(X).sigmoid(), generator=generator)])

    for found, _ in on_workers(work):
        torch.testing.assert_close(found, work(torch.clone), atol=0, rtol=0)


def test_all_gradients_travel_in_one_exchange():
    def work(split):
        layers = nn.Sequential(nn.Linear(6, 6), nn.LayerNorm(6)).double()
        x = split(X)
        add_up, counts = x.share.add_up, []
        x.share.add_up = lambda terms: counts.append(len(terms)) or add_up(terms)
        layers(layers(x)).square().mean().backward()
        torch.optim.SGD(layers.parameters()).step()
        return counts

    assert [counts for counts, _ in on_workers(work)] == [[1, 4]] * 3  # the first is the loss


def test_rows_that_outlive_their_step_cannot_make_one_worker_wait():
    def work(split):
        kept = split(X)
        mean = kept.mean(0)
        kept.share.end()
        with pytest.raises(SparkTFError, match="kept from an earlier step"):
            kept.numpy()
        return mean.numpy()

    for found, _ in on_workers(work):
        assert found == pytest.approx(X.mean(0).numpy())

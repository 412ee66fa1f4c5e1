import io

import pytest
from fi_shm import Flag, Pipe, Segment
from support import echo

torch = pytest.importorskip("torch")


def test_a_tensor_outlives_the_close_of_its_segment(name):
    with Segment(name, 4096) as segment:
        tensor = torch.frombuffer(segment, dtype=torch.float32).fill_(1)
    del segment
    with Segment(name, 4096) as other:
        other.tensor(-1, torch.float32).fill_(2)
        assert tensor.sum() == 1024


def add_one(tensor):
    tensor += 1


def test_a_tensor_reaches_a_worker_and_stays_in_its_segment(name, spawned):
    with Segment(name, 4096) as segment:
        tensor = segment.tensor((4, 8), " BFloat16 ", offset=64)
        spawned.start(add_one, tensor[:, 2])
        spawned.join()
        assert tensor.sum(0).tolist() == [0, 0, 4, 0, 0, 0, 0, 0]
        assert segment.tensor(32, torch.bfloat16, 64).sum() == 4


def test_a_tensor_crosses_a_connection(name, forked):
    ours, theirs = Pipe()
    forked.start(lambda: (ours.close(), echo(theirs)))
    theirs.close()
    with ours, Segment(name, 64) as segment:
        ours.send((segment.tensor(), torch.arange(5)))
        shared, plain = ours.recv()
        shared[3] = 3
        assert segment[3] == 3 and plain.tolist() == [0, 1, 2, 3, 4]


class Rows(torch.utils.data.Dataset):
    def __init__(self, table):
        self.table = table

    def __len__(self):
        return len(self.table)

    def __getitem__(self, index):
        self.table[index, 1] = 1
        return self.table[index, 0]


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("view", ["array", "tensor"])
def test_a_data_loaders_workers_share_it(name, method, view):
    with Segment(name, 16 * 8) as segment:
        segment.array((16, 2), "float32")[:, 0] = range(16)
        table = getattr(segment, view)((16, 2), "float32")
        loader = torch.utils.data.DataLoader(Rows(table), 4, num_workers=2, multiprocessing_context=method)
        assert torch.cat(list(loader)).tolist() == list(range(16))
        assert table[:, 1].sum() == 16


def test_a_write_to_read_only_weights_harms_nobody(name):
    with Segment(name, 64) as writer, Segment(name, flags=Flag.READ_ONLY) as reader, reader.private() as view:
        reader.tensor().add_(1)
        view.tensor().add_(2)
        assert (writer[0], view[0]) == (0, 2)


def test_a_saved_tensor_is_a_copy(name):
    stream = io.BytesIO()
    with Segment(name, 64) as segment:
        torch.save(segment.tensor(-1, "int32").fill_(7), stream)
    stream.seek(0)
    assert torch.load(stream).tolist() == [7] * 16


def test_an_ordinary_tensor_outlives_its_sender(forked):
    ours, theirs = Pipe()
    sent = [torch.arange(3), torch.arange(9000.0).to(torch.bfloat16)]
    forked.start(theirs.send, sent)
    forked.join()
    assert all(map(torch.equal, ours.recv(), sent))


def test_a_private_tensor_travels_with_its_writes(name):
    first, second = Pipe()
    with Segment(name, 8) as segment, segment.private() as view:
        first.send(view.tensor().fill_(7))
        assert second.recv().sum() == 56

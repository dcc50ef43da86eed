"""Checks that test_data_parallel.py runs on every rank: mpiexec -n 3 python under_mpiexec.py DIRECTORY [raise|kill]"""

import hashlib
import os
import signal
import sys
from pathlib import Path

import numpy as np
from helpers import LogCosh, NormalizedSGD, assert_same_run, assert_same_weights
from mpi4py import MPI

import mltoolkit as mt

comm = MPI.COMM_WORLD
output_directory = Path(sys.argv[1])
boston = mt.load_dataset("boston")
digits = mt.load_dataset("digits")
MLP = mt.mlp(16, 8)
MLP_WITH_DROPOUT_AND_NORM = mt.mlp(16, 8, batch_norm=True, dropout=0.2)


def assert_ranks_are_bitwise_identical(model):
    digest = hashlib.sha256(b"".join(w.tobytes() for w in model.weights().values())).digest()
    assert len(set(comm.allgather(digest))) == 1


def check_workers_equal_one_process():
    for model, data, settings in [
        (MLP, boston, {"batch_size": 109}),  # uneven shards, and a last batch of two samples
        (MLP, boston, {"batch_size": 1, "epochs": 1, "optimizer": mt.SGD(0.001)}),  # empty shards in every step
        (MLP, boston, {"loss": mt.BerHu(), "clip": 0.5, "schedule": mt.CosineDecay(), "patience": 2}),
        (MLP, boston, {"loss": LogCosh(), "optimizer": NormalizedSGD(), "batch_size": 109}),
        (MLP, digits, {"train_last": 1, "unfreeze_at": 2}),
        (MLP, digits, {"train_only": {"dense2": 0.5}}),
        (MLP, boston, {"skip": mt.SkipUpdates(), "batch_size": 2, "epochs": 1}),
        (MLP, digits, {"skip": mt.SkipUpdates(reduce="max", carry=False), "train_last": 2}),
        (MLP, digits, {"skip": mt.SkipUpdates(mode="gradient"), "distribute_after": 300, "dtype": "float64"}),
        (MLP, digits, {"skip": mt.SkipUpdates(rate=0.8, mode="random"), "distribute_after": 300}),
        (mt.cnn(4), digits, {"optimizer": mt.SGD(0.01, 0.9), "epochs": 1}),
        (mt.gpt(8, heads=2), mt.TextDataset("the cat sat. " * 50, context=8), {"optimizer": mt.SGD(0.1)}),
    ]:
        settings = {"epochs": 3} | settings
        run = mt.train(model, data, comm=comm, **settings)
        settings.pop("distribute_after", None)  # valid only with comm=
        single_process = mt.train(model, data, **settings)
        assert_same_run(run, single_process, 1e-5)
        assert_ranks_are_bitwise_identical(run.model)
        assert run.work[:"weight_updates"].equals(single_process.work[:"weight_updates"])
        assert run.work.loc["bytes_sent", "done"] == run.bytes_sent


def check_ranks_are_identical_and_resume_bitwise():
    for exchange in mt.AllReduce(), mt.OneBit(), mt.BlockMomentum(5, nesterov=True):
        skip = None
        if not isinstance(exchange, mt.BlockMomentum):
            skip = mt.SkipUpdates(rate=0.7)
        settings = {"comm": comm, "exchange": exchange, "skip": skip, "dtype": "float16", "lr": 0.01}
        uninterrupted = mt.train(MLP_WITH_DROPOUT_AND_NORM, digits, epochs=4, **settings)
        assert_ranks_are_bitwise_identical(uninterrupted.model)
        assert uninterrupted.evaluate()["accuracy"] > 0.6
        mt.train(MLP_WITH_DROPOUT_AND_NORM, digits, max_steps=37 + 10, checkpoint=output_directory / "run", **settings)
        resumed = mt.resume(mt.load(output_directory / "run"), digits, epochs=4, comm=comm)
        assert_same_run(resumed, uninterrupted)
        assert resumed.bytes_sent == uninterrupted.bytes_sent


def check_resuming_on_another_number_of_workers():
    settings = {"skip": mt.SkipUpdates(rate=0.8), "dtype": "float64"}
    subgroup = comm.Split(comm.rank // 2)
    uninterrupted = mt.train(MLP, digits, epochs=2, **settings)
    for first_comm, resume_comm in (comm, None), (None, comm), (comm, subgroup):
        run = mt.train(MLP, digits, max_steps=45, comm=first_comm, **settings)
        assert_same_run(mt.resume(run, digits, epochs=2, comm=resume_comm), uninterrupted, 1e-9)


def quantize_to_one_bit(matrix):
    """Replace each element by the mean of the elements of the same sign in its column."""
    quantized = np.empty_like(matrix)
    for (row_index, column_index), value in np.ndenumerate(matrix):
        column = matrix[:, column_index]
        quantized[row_index, column_index] = column[(column < 0) == (value < 0)].mean()
    return quantized


def check_one_bit_and_block_momentum_against_their_equations():
    data = mt.Dataset(boston.train.x, np.c_[boston.train.y, boston.train.x.iloc[:, 5]], validation=0, test=0)
    settings = {"optimizer": mt.SGD(0.1), "dtype": "float64"}
    shards = [(data.train.x[rank :: comm.size][:9], data.train.y[rank :: comm.size][:9]) for rank in range(comm.size)]

    def compute_local_update(model, shard, steps):
        trainer = mt.Trainer(model, data, **settings)
        for _ in range(steps):
            trainer.step(*shard)
        return model.weights()["dense1.weight"] - trainer.model.weights()["dense1.weight"]

    trainer = mt.Trainer(mt.mlp(), data, comm=comm, exchange=mt.OneBit(), **settings)
    residuals = [0] * comm.size
    for _ in range(3):
        expected = trainer.model.weights()["dense1.weight"].copy()
        for rank, shard in enumerate(shards):
            update = compute_local_update(trainer.model, shard, 1) / comm.size + residuals[rank]
            quantized = quantize_to_one_bit(update)
            expected = expected - quantized
            residuals[rank] = update - quantized
        trainer.step(*shards[comm.rank])
        np.testing.assert_allclose(trainer.model.weights()["dense1.weight"], expected, atol=1e-12)

    exchange = mt.BlockMomentum(2, lr=0.5, nesterov=True)
    eta = 1 - 1 / comm.size
    smoothed = 0
    trainer = mt.Trainer(mt.mlp(), data, comm=comm, exchange=exchange, **settings)
    for _ in range(3):
        block_update = sum(compute_local_update(trainer.model, shard, 2) for shard in shards)
        smoothed = eta * smoothed + (1 - eta) * 0.5 * block_update
        expected = trainer.model.weights()["dense1.weight"] - smoothed - eta * smoothed
        assert trainer.step(*shards[comm.rank])
        assert trainer.step(*shards[comm.rank])
        np.testing.assert_allclose(trainer.model.weights()["dense1.weight"], expected, atol=1e-12)


def check_empty_batches_and_epoch_boundaries():
    x = boston.train.x
    y = boston.train.y
    sample_count = 0
    if comm.rank == 1:
        sample_count = 7
    trainer = mt.Trainer(MLP, boston, comm=comm, schedule=mt.StepDecay(1, 0.5))
    single_process = mt.Trainer(MLP, boston, schedule=mt.StepDecay(1, 0.5))
    assert not trainer.step(x[:0], y[:0])
    assert trainer.steps == 0
    assert trainer.step(x[:sample_count], y[:sample_count], end_of_sweep=comm.rank == 0)
    assert single_process.step(x[:7], y[:7])
    assert_same_weights(trainer, single_process, 1e-6)
    assert trainer.rows_seen == 7
    assert abs(trainer.loss - single_process.loss) < 1e-6
    trainer.step(x[:sample_count], y[:sample_count])
    assert trainer.current_lr == 0.0005


def check_callbacks_and_bytes():
    class SyncRecorder(mt.Callback):
        def __init__(self):
            self.sample_counts = []

        def on_sync(self, trainer, rows):
            self.sample_counts.append(rows)

        def on_step(self, trainer):
            return comm.rank == 1 and trainer.steps == 9

    recorder = SyncRecorder()
    settings = {"exchange": mt.BlockMomentum(3), "distribute_after": 64, "callbacks": [recorder]}
    run = mt.train(MLP, boston, comm=comm, **settings)
    assert recorder.sample_counts == [96, 96, 32]
    assert run.status == "stopped"
    assert_ranks_are_bitwise_identical(run.model)

    def measure_bytes_per_step(**settings):
        return mt.train(mt.mlp(200), digits, comm=comm, max_steps=10, **settings).bytes_sent / 10

    assert 0 < measure_bytes_per_step() - 4 * 15010 < 100
    assert 0 < measure_bytes_per_step(train_last=1) - 4 * 2010 < 100
    assert measure_bytes_per_step(skip=mt.SkipUpdates(threshold=1e9, warmup=0)) < 100
    assert measure_bytes_per_step(skip=mt.SkipUpdates(threshold=1e9, mode="gradient")) > 4 * 15010
    assert measure_bytes_per_step(exchange=mt.OneBit()) < measure_bytes_per_step() / 15


def train_with_failing_rank(failure_mode):
    def on_epoch(record):
        if comm.rank == 1 and record["epoch"] == 3:
            if failure_mode == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise KeyError("injected failure")

    mt.train(
        MLP,
        boston,
        comm=comm,
        epochs=10**6,
        callbacks=[on_epoch],
        checkpoint=output_directory / "run",
        checkpoint_every=1,
    )


if len(sys.argv) > 2:
    train_with_failing_rank(sys.argv[2])
for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
print("checked")

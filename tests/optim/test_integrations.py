"""With the real libraries."""

import sys

import accelerate
import lightning
import pytest
import torch
import toy
from torch import distributed

from bgflab import optim

each_kind = pytest.mark.parametrize("name", ["bgf", "ema", "around sgd", "sam", "lpf", "swad"])


def plainly_trained(name, steps):
    model = toy.network()
    toy.run(model, toy.ALL[name](model.parameters()), range(steps))
    return toy.weights(model)


class Module(lightning.LightningModule):
    def __init__(self, name):
        super().__init__()
        self.kind, self.model = name, toy.network()

    def training_step(self, batch):
        return toy.loss_on(self.model, batch)

    def configure_optimizers(self):
        optimizer = toy.ALL[self.kind](self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.ConstantLR(optimizer, factor=1)]


def quiet_trainer(**options):
    quiet = ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
    return lightning.Trainer(accelerator="cpu", **dict.fromkeys(quiet, False), **options)


@pytest.mark.filterwarnings("ignore")
@each_kind
def test_lightnings_accumulation_counts_every_batch_or_is_refused(name):
    module, trainer = Module(name), quiet_trainer(max_epochs=1, accumulate_grad_batches=2)
    halves = [half for step in range(6) for half in toy.inputs(step).chunk(2)]
    batches = torch.utils.data.DataLoader(halves, batch_size=None)
    if name in toy.PERTURBING:
        with pytest.raises(RuntimeError, match="accumulate_grad_batches"):
            trainer.fit(module, batches)
    else:
        trainer.fit(module, batches)
        torch.testing.assert_close(toy.weights(module), plainly_trained(name, 6))


@pytest.mark.filterwarnings("ignore")
@each_kind
def test_lightning_trains_and_resumes(name, tmp_path):
    def fit(steps, epochs, checkpoint=None):
        module = Module(name)
        trainer = quiet_trainer(max_epochs=epochs, default_root_dir=tmp_path)
        batches = torch.utils.data.DataLoader([toy.inputs(step) for step in steps], batch_size=None)
        trainer.fit(module, batches, ckpt_path=checkpoint)
        trainer.save_checkpoint(tmp_path / "saved.ckpt")
        return toy.weights(module)

    toy.assert_identical(fit(range(6), 1), plainly_trained(name, 6))
    toy.assert_identical(fit(range(6, 12), 2, tmp_path / "saved.ckpt"), plainly_trained(name, 12))


@each_kind
def test_accelerate_trains_and_resumes(name, tmp_path):
    for steps in (range(6), range(6, 12)):
        accelerator, model = accelerate.Accelerator(cpu=True), toy.network()
        model, optimizer = accelerator.prepare(model, toy.ALL[name](model.parameters()))
        if steps.start:
            accelerator.load_state(tmp_path)
        for step in steps:

            def closure(accelerator=accelerator, model=model, optimizer=optimizer, step=step):
                optimizer.zero_grad()
                accelerator.backward(toy.loss_on(model, toy.inputs(step)))

            optimizer.step(closure)
        accelerator.save_state(tmp_path)
    toy.assert_identical(toy.weights(model), plainly_trained(name, 12))


@each_kind
def test_autocast_with_grad_scaler_learns(name):
    model, scaler = toy.network(), torch.amp.GradScaler("cpu", init_scale=2.0**20)
    optimizer, before = toy.ALL[name](model.parameters()), toy.loss_on(model, toy.inputs(0))
    for step in range(80):

        def closure(step=step):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = toy.loss_on(model, toy.inputs(step))
            scaler.scale(loss).backward()

        getattr(optimizer, "compute_gradients", lambda run: run())(closure)
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() < 2.0**20, "no step overflowed"
    assert toy.loss_on(model, toy.inputs(0)) < before / 3


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
@each_kind
def test_a_compiled_model(name, backend):
    model = torch.compile(toy.network(), backend=backend)
    toy.run(model, toy.ALL[name](model.parameters()), range(9))
    torch.testing.assert_close(toy.weights(model), plainly_trained(name, 9))


def one_rank(rank, directory):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

    torch.set_num_threads(1)
    distributed.init_process_group("gloo", init_method=f"file://{directory}/meeting", rank=rank, world_size=2)
    results = {}
    for name, make in toy.ALL.items():
        model = torch.nn.parallel.DistributedDataParallel(toy.network(), gradient_as_bucket_view=True)
        optimizer = make(model.parameters())
        for step in range(9):

            def closure(model=model, optimizer=optimizer, step=step):
                optimizer.zero_grad(set_to_none=False)
                toy.loss_on(model, toy.inputs(step).chunk(2)[rank]).backward()

            optimizer.step(closure)
            toy.after_step(optimizer, step)
        results[name] = toy.weights(model)
    torch.save(results, directory / f"{rank}.pt")

    sharded = [
        fully_shard(toy.network(), mesh=init_device_mesh("cpu", (2,))),
        FullyShardedDataParallel(toy.network(), device_id=torch.device("cpu")),
        FullyShardedDataParallel(toy.network(), device_id=torch.device("cpu"), use_orig_params=True),
    ]
    for model in sharded:
        for make in (optim.BGF, toy.ALL["sam"], toy.ALL["lpf"]):
            with pytest.raises(ValueError, match="FSDP"):
                make(model.parameters())
    distributed.destroy_process_group()


def test_ddp_ranks_stay_identical_and_fsdp_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.multiprocessing.spawn(one_rank, (tmp_path,), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    toy.assert_identical(first, second)
    torch.testing.assert_close(first, {name: plainly_trained(name, 9) for name in toy.ALL})

"""The end of every recipe: the optimiser, the loop and the score. The names below are those that it is given."""

import functools
import gc
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from export.python.ops import SEQ, VOCAB, Row
from export.python.recipe_parts import Group, Phase, Schedule, Weight

prepare: Any = None
STEPS = DEVICE_BATCH_SIZE = TABLE_SCALE = SEED = COMPILE = FLASH = DEPTH = 1
DEVICE, Network, AVERAGE = torch.device("cpu"), nn.Module, Schedule("step", [])
SCHEDULES: list[Schedule] = []
GROUPS: list[Group] = []
PHASES: list[Phase] = []


def compiled(function: Callable, dynamic: bool = False) -> Callable:
    return torch.compile(function, dynamic=dynamic) if COMPILE else function


def on_device(numbers: Sequence[float], dtype: torch.dtype) -> Tensor:
    """Does not wait for the card."""
    return torch.tensor(numbers, dtype=dtype, pin_memory=DEVICE.type == "cuda").to(DEVICE, non_blocking=True)


def rule_numbers(group: Group, own_step: int, shape: Sequence[int], step: int, progress: float) -> Tensor:
    """In doubles, which 1 - beta ** step needs."""
    operands = [value(step, progress) if callable(value) else value for value in group.operands.values()]
    return on_device([group.lr * group.lr_schedule(step, progress), own_step, *shape, *operands], torch.float64)


def apply_rule(rule: Callable, kept: list[Tensor], g: Tensor, numbers: Tensor) -> list[Tensor]:
    """The next weights and states, worked out in fp32 whatever they are kept in."""
    results = rule(*(x.float() for x in kept), g, *numbers.unbind())
    return [new.to(old.dtype).expand_as(old).contiguous() for old, new in zip(kept, results, strict=True)]


def state_shape(span: str, rows: int, cols: int) -> tuple[int, int]:
    shapes = {"tensor": (1, 1), "row": (rows, 1), "column": (1, cols), "weight": (rows, cols)}
    shapes |= {"rows_by_rows": (rows, rows), "cols_by_cols": (cols, cols)}
    return shapes[span if span != "line" else "row" if rows >= cols else "column"]


class Stack:
    """Parameters of one group and one shape, which are stepped together as [matrices, rows, cols]."""

    def __init__(self, group: Group, weights: list[Weight], network: nn.Module):
        self.group, self.weights, self.steps = group, weights, 0
        self.parameters = [network.get_parameter(weight.path) for weight in weights]
        rows, cols = self.parameters[0].shape
        self.shape = (min(group.block_rows or rows, rows), cols)
        self.blocks = rows // self.shape[0]
        self.states = []
        for name, span in group.states.items():
            size = state_shape(span, *self.shape)
            first = torch.eye(size[0], device=DEVICE) if name in group.identity else torch.zeros(size, device=DEVICE)
            self.states.append(first.repeat(len(weights) * self.blocks, 1, 1))
        self.pending: Tensor | None = None  # the sum of the gradients since its last step
        self.apply_rule = compiled(apply_rule) if rows * cols >= 2**16 else apply_rule

    def part(self, x: Tensor, index: int) -> Tensor:
        return x[index * self.blocks : (index + 1) * self.blocks].clone()

    def take_over(self, source: "Stack", index: int) -> None:
        """Starts as a copy of the source's parameter, and within one group goes on from its states too."""
        self.parameters[0].copy_(source.parameters[index])
        if source.group is self.group:
            self.steps, self.states = source.steps, [source.part(state, index) for state in source.states]
            self.pending = None if source.pending is None else source.part(source.pending, index)

    def update(self, scale: Tensor | None, step: int, progress: float) -> None:
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        g = torch.stack(gradients).view(-1, *self.shape)
        g = g if scale is None else g * scale
        if self.group.every > 1:
            self.pending = g if self.pending is None else self.pending + g
            if (step + 1) % self.group.every:
                return
            g, self.pending = self.pending / self.group.every, None
        self.steps += 1
        numbers = rule_numbers(self.group, self.steps, self.shape, step, progress)
        w, *self.states = self.apply_rule(
            self.group.rule, [torch.stack(self.parameters).view_as(g), *self.states], g, numbers
        )
        torch._foreach_copy_(self.parameters, w.view(-1, *self.parameters[0].shape).unbind())


class Table:
    """An n-gram table. Its rows are looked up before the forward pass, so no gradient is ever as large as the table."""

    def __init__(self, group: Group, weight: Weight, network: nn.Module):
        self.group, self.weights, self.steps = group, [weight], 0
        self.module = network.get_submodule(weight.path.removesuffix(".weight"))
        w = self.module.weight
        self.states = [
            torch.zeros_like(w) if span == "weight" else torch.zeros(len(w), 1, device=DEVICE)
            for span in group.states.values()
        ]
        self.fresh: list[tuple[Tensor, Tensor]] = []  # this step's row numbers, with a gradient for each
        self.pending: list[tuple[Tensor, Tensor]] = []  # and those of earlier steps, since its last
        self.apply_rule = compiled(apply_rule, dynamic=True)

    def fetch(self, row: Row) -> Tensor:
        ids = self.module.ids(row)
        self.module.fetched = F.embedding(ids, self.module.weight).requires_grad_()
        return ids

    def keep_gradient(self, ids: Tensor) -> None:
        fetched, self.module.fetched = self.module.fetched, None
        gradient = torch.zeros_like(fetched) if fetched.grad is None else fetched.grad
        self.fresh.append((ids.flatten(), gradient.flatten(0, -2)))

    def update(self, scale: Tensor | None, step: int, progress: float) -> None:
        self.pending += [(ids, gradient if scale is None else gradient * scale) for ids, gradient in self.fresh]
        self.fresh = []
        if (step + 1) % self.group.every:
            return
        w = self.module.weight
        used, places = torch.cat([ids for ids, _ in self.pending]).unique(return_inverse=True)
        g = torch.zeros(len(used), w.shape[1], device=DEVICE)
        for own, (_, gradient) in zip(places.split([len(ids) for ids, _ in self.pending]), self.pending, strict=True):
            g.index_add_(0, own, gradient.float(), alpha=1 / self.group.every)
        self.pending, self.steps = [], self.steps + 1
        numbers = rule_numbers(self.group, self.steps, w.shape, step, progress)
        results = self.apply_rule(self.group.rule, [x.index_select(0, used) for x in (w, *self.states)], g, numbers)
        for whole, rows in zip((w, *self.states), results, strict=True):
            whole.index_copy_(0, used, rows)


def make_network() -> nn.Module:
    """Without values. Tables get their size before they get any memory."""
    with torch.device("meta"):
        network = Network()
        for weight in (weight for group in GROUPS for weight in group.weights if weight.hashed):
            table = network.get_submodule(weight.path.removesuffix(".weight"))
            hashes = len(table.hash_keys)
            table.num_embeddings = hashes * math.ceil(table.num_embeddings // hashes * TABLE_SCALE)
            dtype = table.weight.dtype if DEVICE.type == "cuda" else torch.float32
            table.weight = nn.Parameter(torch.empty(table.num_embeddings, table.embedding_dim, dtype=dtype), False)
    return network.to_empty(device=DEVICE)


def largest_divisor(number: int, most: int) -> int:
    return max(divisor for divisor in range(1, most + 1) if number % divisor == 0)


def autocast() -> Any:
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=DEVICE.type == "cuda")


def schedules_at(step: int, progress: float) -> Tensor:
    return on_device([schedule(step, progress) for schedule in SCHEDULES], torch.float32)


class Batches:
    """The loader's batches, each packed while the card works on the one before."""

    def __init__(self, loader: Iterator[tuple[Tensor, Tensor, int]]):
        self.loader, self.uploaded = loader, torch.cuda.Event() if DEVICE.type == "cuda" else None
        self.advance()

    def advance(self) -> None:
        # The loader writes every batch into one pinned buffer, so the card must have taken the last.
        if self.uploaded is not None:
            self.uploaded.synchronize()
        self.tokens, self.targets, self.epoch = next(self.loader)
        if self.uploaded is not None:
            self.uploaded.record()


class Trainer:
    def __init__(self) -> None:
        self.network = make_network()
        self.methods = {phase.method: compiled(getattr(self.network, phase.method)) for phase in PHASES}
        self.rows = largest_divisor(math.gcd(*(phase.tokens_per_step // SEQ for phase in PHASES)), DEVICE_BATCH_SIZE)
        self.reset()

    @torch.no_grad()
    def reset(self) -> None:
        torch.manual_seed(SEED)
        self.steps, self.phase, self.progress = 0, 0, 0.0
        self.stacks: list[Stack] = []
        self.tables: list[Table] = []
        for group in GROUPS:
            alike: dict[tuple, list[Weight]] = {}
            for weight in group.weights:
                w = self.network.get_parameter(weight.path)
                if weight.init == "normal":
                    w.normal_(0, abs(weight.value))
                elif weight.init == "uniform":
                    w.uniform_(-abs(weight.value), abs(weight.value))
                else:
                    w.fill_(weight.value)
                if weight.hashed:
                    self.tables.append(Table(group, weight, self.network))
                else:
                    alike.setdefault((w.shape, str(weight.phases), weight.copy_of and weight.path), []).append(weight)
            self.stacks += [Stack(group, weights, self.network) for weights in alike.values()]
        paths = [weight.path for stack in self.stacks for weight in stack.weights] if AVERAGE else []
        self.average = {path: self.network.get_parameter(path).detach().clone() for path in paths}

    def in_use(self, steppers: list) -> list:
        return [each for each in steppers if each.weights[0].phases is None or self.phase in each.weights[0].phases]

    @torch.no_grad()
    def enter(self, phase: int) -> None:
        """Makes the copies with which the phases up to this one start. A run never goes back."""
        places = {weight.path: (stack, i) for stack in self.stacks for i, weight in enumerate(stack.weights)}
        while self.phase < phase:
            self.phase += 1
            for stack in self.stacks:
                weight = stack.weights[0]
                if weight.copy_of and weight.phases and weight.phases[0] == self.phase:
                    stack.take_over(*places[weight.copy_of])
                    if AVERAGE:
                        self.average[weight.path].copy_(self.average[weight.copy_of])

    def add_gradients(self, batches: Batches, schedules: Tensor, share: float) -> Tensor:
        phase, tables = PHASES[self.phase], self.in_use(self.tables)
        tokens, targets = batches.tokens.view(-1, phase.row_length), batches.targets.view(-1, phase.row_length)
        row = Row(self.network, tokens) if tables else None
        fetched = [table.fetch(row) for table in tables]
        with autocast():
            losses, objective = self.methods[phase.method](tokens, targets, schedules)
        (objective * share).backward()
        for table, ids in zip(tables, fetched, strict=True):
            table.keep_gradient(ids)
        return losses.detach().mean() * share

    @torch.no_grad()
    def update(self, progress: float) -> None:
        phase, scale = PHASES[self.phase], None
        if phase.clip:
            limit = phase.clip * (phase.clip_schedule(self.steps, progress) if phase.clip_schedule else 1)
            length = torch.nn.utils.get_total_norm([p.grad for p in self.network.parameters() if p.grad is not None])
            scale = (limit / (length + 1e-6)).clamp(max=1)
        for stepper in self.in_use(self.stacks + self.tables):  # tables come last, as they wait for the card
            stepper.update(scale, self.steps, progress)
        self.network.zero_grad()
        if AVERAGE:
            latest = [self.network.get_parameter(path) for path in self.average]
            keep = AVERAGE(self.steps, progress) if self.steps else 0.0
            torch._foreach_lerp_(list(self.average.values()), latest, 1 - keep)
        self.steps, self.progress = self.steps + 1, progress

    def step(self, batches: Batches, progress: float) -> tuple[float, int]:
        """Gives the mean cross-entropy, and the number of tokens."""
        self.enter(max(i for i, phase in enumerate(PHASES) if phase.start <= progress + 1e-12 and phase.start < 1))
        phase = PHASES[self.phase]
        multiple = math.floor(phase.batch_schedule(self.steps, progress) + 0.5) if phase.batch_schedule else 1
        count = multiple * phase.tokens_per_step // (self.rows * SEQ)
        schedules = schedules_at(self.steps, self.progress)  # the model sees the time of the latest update
        losses = []
        for _ in range(count):
            losses.append(self.add_gradients(batches, schedules, 1 / count))
            batches.advance()
        self.update(progress)
        return torch.stack(losses).sum().item(), multiple * phase.tokens_per_step

    def rehearse(self, batches: Batches) -> None:
        """Compiles now what the first steps would not reach, so that none of it is done on the clock."""
        for i in (i for i, phase in enumerate(PHASES) if phase.start < 1):
            self.enter(i)
            self.steps = math.lcm(*(group.every for group in GROUPS)) - 1
            self.add_gradients(batches, schedules_at(0, 0), 1)
            self.update(0)
        self.reset()

    @torch.no_grad()
    def score(self, tokenizer: Any) -> float:
        """Of the last phase's model, with its averaged weights if it has them."""
        self.enter(len(PHASES) - 1)
        for path, average in self.average.items():
            self.network.get_parameter(path).copy_(average)
        self.network.eval()
        schedules = schedules_at(self.steps, 1)

        def model(tokens: Tensor, targets: Tensor, reduction: str) -> Tensor:
            return self.methods["forward"](tokens, targets, schedules)[0]

        with autocast():
            return prepare.evaluate_bpb(model, tokenizer, largest_divisor(prepare.EVAL_TOKENS // SEQ, self.rows))


def with_flash_attention(plain: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """FlashAttention-3 for what it can do, which is not sinks, document masks, or values of another size."""
    from kernels import get_kernel

    is_hopper = torch.cuda.get_device_capability() == (9, 0)
    source = "varunneal/flash-attention-3" if is_hopper else "kernels-community/flash-attn3"
    flash = functools.partial(get_kernel(source).flash_attn_interface.flash_attn_func, causal=True)

    def either(q: Tensor, k: Tensor, v: Tensor, scale: float, window: int, reach: Any, sinks: Any) -> Tensor:
        if reach is not None or sinks is not None or v.shape[-1] != q.shape[-1]:
            return plain(q, k, v, scale, window, reach, sinks)
        return flash(q, k, v, softmax_scale=scale, window_size=(window, 0))

    return either


def main() -> None:
    free_steps, peak_flops = 11, 989.5e12  # as karpathy/autoresearch counts time and MFU
    began = time.perf_counter()
    tokenizer = prepare.Tokenizer.from_directory()
    if (prepare.MAX_SEQ_LEN, tokenizer.get_vocab_size()) != (SEQ, VOCAB):
        sys.exit(
            f"This recipe is for rows of {SEQ} tokens and a vocabulary of {VOCAB}, and prepare.py has "
            f"{prepare.MAX_SEQ_LEN} and {tokenizer.get_vocab_size()}. Export it again with --seq and --vocab."
        )
    torch.set_float32_matmul_precision("high" if DEVICE.type == "cuda" else "highest")
    if COMPILE:
        torch._dynamo.config.recompile_limit = 256  # apply_rule is compiled for each rule and shape
    trainer = Trainer()
    parameters = sum(p.numel() for p in trainer.network.parameters())
    print(f"{parameters:,} parameters, trained {trainer.rows} rows at a time on {DEVICE}")
    batches = Batches(prepare.make_dataloader(tokenizer, trainer.rows, SEQ, "train"))
    if COMPILE:
        trainer.rehearse(batches)
    gc.collect()
    gc.freeze()  # or a collection would stall a step

    seconds = flops = smoothed = 0.0
    all_tokens = 0
    while (progress := trainer.steps / STEPS if STEPS else seconds / prepare.TIME_BUDGET) < 1:
        step, start = trainer.steps, time.perf_counter()
        loss, tokens = trainer.step(batches, progress)
        took, work = time.perf_counter() - start, tokens * PHASES[trainer.phase].flops_per_token
        if not loss <= 100:
            print("\nFAIL")
            sys.exit(1)
        if step >= free_steps:
            seconds, flops = seconds + took, flops + work
        all_tokens, smoothed = all_tokens + tokens, 0.9 * smoothed + 0.1 * loss
        left = (STEPS - trainer.steps) * took if STEPS else max(prepare.TIME_BUDGET - seconds, 0)
        print(
            f"\rstep {step:05d} ({100 * progress:.1f}%) | loss: {smoothed / (1 - 0.9**trainer.steps):.6f}",
            f"lrm: {GROUPS[0].lr_schedule(step, progress):.2f} | dt: {1000 * took:.0f}ms",
            f"tok/sec: {tokens / took:,.0f} | mfu: {100 * work / took / peak_flops:.1f}%",
            f"epoch: {batches.epoch} | remaining: {left:.0f}s    ",
            sep=" | ",
            end="",
            flush=True,
        )

    val_bpb = trainer.score(tokenizer)
    summary = {
        "val_bpb": f"{val_bpb:.6f}",
        "training_seconds": f"{seconds:.1f}",
        "total_seconds": f"{time.perf_counter() - began:.1f}",
        "peak_vram_mb": f"{torch.cuda.max_memory_allocated() / 2**20:.1f}",
        "mfu_percent": f"{100 * flops / seconds / peak_flops if seconds else 0:.2f}",
        "total_tokens_M": f"{all_tokens / 1e6:.1f}",
        "num_steps": trainer.steps,
        "num_params_M": f"{parameters / 1e6:.1f}",
        "depth": DEPTH,
    }
    print("\n---")
    for key, value in summary.items():
        print(f"{key + ':':<18}{value}")

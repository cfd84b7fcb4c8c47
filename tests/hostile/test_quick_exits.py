# SPDX-License-Identifier: GPL-2.0-only
"""Doorbells, SGIs and the timer pass KVM's run loop by, and behave as they do under mainline."""

import pytest

from tests.harness.rigs import a64
from tests.harness.rigs.host import MIB, PAGE, RAM_BASE, eventually, sh
from tests.harness.rigs.hostile import WITH_GICV3, Vmm

CODE = RAM_BASE + PAGE
DISTRIBUTOR, SGI_FRAME, BELL = 0x2000_0000, 0x2101_0000, 0x3100_0000
GROUPS, ENABLE, DISABLE, PENDING, ACTIVE, PRIORITIES = 0x80, 0x100, 0x180, 0x200, 0x300, 0x400
ICC_PMR, ICC_IGRPEN1, ICC_SGI1R = (3, 0, 4, 6, 0), (3, 0, 12, 12, 7), (3, 0, 12, 11, 5)
ICC_IAR1, ICC_EOIR1 = (3, 0, 12, 12, 0), (3, 0, 12, 12, 1)
CNTV_TVAL, CNTV_CTL, CNTV_CVAL = (3, 3, 14, 3, 0), (3, 3, 14, 3, 1), (3, 3, 14, 3, 2)
TIMER = 27
# The low byte of the INTID that means none.
NONE = 0xFF
ROUNDS = 1000

NOTE = [0x92401C00, 0xAA0A200A]  # and x0, x0, #0xff; orr x10, x0, x10, lsl #8
LOAD_WORD = 0xB9400020  # ldr w0, [x1]


def write(register, value):
    return [*a64.constant(0, value), a64.msr(register), a64.ISB]


def store(address, value):
    return [*a64.constant(0, value), *a64.constant(1, address), a64.STORE_WORD]


def look(register):
    return [*a64.constant(1, SGI_FRAME + register), LOAD_WORD, *NOTE]


def send(sgi):
    return write(ICC_SGI1R, sgi << 24 | 1)


def end(interrupt):
    return write(ICC_EOIR1, interrupt)


TAKE = [a64.mrs(ICC_IAR1), *NOTE]
AWAIT = [a64.mrs(ICC_IAR1), 0xF10FFC1F, 0x54FFFFC0, *NOTE]  # cmp x0, #1023; b.eq .-8
FULL_EXIT = [*a64.constant(1, DISTRIBUTOR), LOAD_WORD]
FIRE = [*write(CNTV_CVAL, 0), *write(CNTV_CTL, 1)]
STOP = write(CNTV_CTL, 0)
SET_UP = [
    *store(DISTRIBUTOR, 2),
    *store(SGI_FRAME + GROUPS, 0xFFFF_FFFF),
    *store(SGI_FRAME + ENABLE, 0xFFFF_FFFF),
    # Of the SGIs, the lower numbers come first.
    *store(SGI_FRAME + PRIORITIES, 0x4030_2010),
    *store(SGI_FRAME + PRIORITIES + 4, 0x8070_6050),
    *write(ICC_PMR, 0xFF),
    *write(ICC_IGRPEN1, 1),
]

# For each, the guest's steps and what it notes.
STORIES = {
    "an SGI comes once": ([send(1), TAKE, end(1), TAKE, FULL_EXIT, TAKE], [1, NONE, NONE]),
    "two that are pending are one": ([send(1), send(1), TAKE, end(1), TAKE], [1, NONE]),
    "it stays pending": ([send(2), FULL_EXIT, TAKE, end(2), FULL_EXIT, TAKE], [2, NONE]),
    "it stays active": (
        [send(2), TAKE, FULL_EXIT, send(2), TAKE, end(2), TAKE, end(2), TAKE],
        [2, NONE, 2, NONE],
    ),
    "it stays both": ([send(2), TAKE, send(2), FULL_EXIT, TAKE, end(2), TAKE], [2, NONE, 2]),
    "the redistributor shows its state": (
        [send(3), look(PENDING), TAKE, end(3), send(4), TAKE, look(ACTIVE), end(4), look(ACTIVE)],
        [1 << 3, 3, 4, 1 << 4, 0],
    ),
    "a disabled one waits": (
        [store(SGI_FRAME + DISABLE, 2), send(1), TAKE, store(SGI_FRAME + ENABLE, 2), TAKE],
        [NONE, 1],
    ),
    "a disabled distributor holds it back": (
        [store(DISTRIBUTOR, 0), send(1), TAKE],
        [NONE],
    ),
    "more than there are list registers all come, by priority": (
        [*map(send, range(6, 0, -1)), *(AWAIT + end(sgi) for sgi in range(1, 7)), TAKE],
        [1, 2, 3, 4, 5, 6, NONE],
    ),
    "the timer comes each time": (
        [*[FIRE, AWAIT, STOP, end(TIMER), TAKE] * 2, FULL_EXIT, FIRE, AWAIT],
        [TIMER, NONE, TIMER, NONE, TIMER],
    ),
    "it comes at a later deadline": (
        [write(CNTV_TVAL, 1_000_000), write(CNTV_CTL, 1), AWAIT, STOP, end(TIMER), TAKE],
        [TIMER, NONE],
    ),
    "it comes again while it fires": ([FIRE, *[AWAIT, end(TIMER)] * 3], [TIMER] * 3),
    "it stays pending too": ([FIRE, FULL_EXIT, AWAIT, STOP, end(TIMER), TAKE], [TIMER, NONE]),
    "it stays active too": (
        [FIRE, AWAIT, FULL_EXIT, TAKE, STOP, end(TIMER), TAKE, FIRE, AWAIT],
        [TIMER, NONE, NONE, TIMER],
    ),
    "it goes when it is stopped": ([FIRE, STOP, FULL_EXIT, TAKE, FIRE, AWAIT], [NONE, TIMER]),
    "a disabled timer waits": (
        [
            store(SGI_FRAME + DISABLE, 1 << TIMER),
            *(FIRE, TAKE, store(SGI_FRAME + ENABLE, 1 << TIMER), AWAIT),
        ],
        [NONE, TIMER],
    ),
}


@pytest.fixture(params=["host", "mainline"])
def puppet(request):
    with Vmm(request.getfixturevalue(request.param)) as vmm:
        vmm.ok([("create", 0, 1, 2 * MIB, WITH_GICV3)])
        yield vmm


def load(vmm, steps):
    """Gives the command that runs them. Its first word is then what the guest has noted."""
    words = [word for step in steps for word in step]
    code = [*SET_UP, a64.mov(10, a64.ZERO), *words, a64.mov(0, 10), a64.RETURN, a64.NOP]
    pairs = enumerate(zip(code[::2], code[1::2], strict=False))
    vmm.ok([("do", 0, 0, a64.STORE, low | high << 32, CODE + 8 * n) for n, (low, high) in pairs])
    return (0, 0, a64.CALL, 0, CODE)


def repeat(steps, times):
    body = [*steps, 0xF100056B]  # subs x11, x11, #1
    return [*a64.constant(11, times), *body, 0x54000001 | (-len(body) & 0x7FFFF) << 5]  # b.ne


def test_interrupts_follow_the_gics_rules(puppet):
    noted = {}
    for name, (steps, wanted) in STORIES.items():
        (word,) = puppet.ok([("do", *load(puppet, steps))])
        noted[name] = list(word.to_bytes(len(wanted)))
        puppet.ok([("destroy", 0), ("create", 0, 1, 2 * MIB, WITH_GICV3)])
    assert noted == {name: wanted for name, (_, wanted) in STORIES.items()}


def test_sgi_reaches_another_vcpu_and_not_its_sender(puppet):
    second = SGI_FRAME + 0x2_0000
    puppet.ok([("destroy", 0), ("create", 0, 2, 2 * MIB, WITH_GICV3)])
    puppet.ok([("do", 0, 0, a64.HVC, a64.CPU_ON, 1, RAM_BASE)])
    steps = [store(second + GROUPS, 2), store(second + ENABLE, 2), write(ICC_SGI1R, 1 << 24 | 2)]
    assert puppet.ok([("do", *load(puppet, [*steps, TAKE]))]) == [NONE]
    opening = [("do", 0, 1, a64.msr(ICC_PMR), 0xFF), ("do", 0, 1, a64.msr(ICC_IGRPEN1), 1)]
    assert puppet.ok([*opening, ("do", 0, 1, a64.mrs(ICC_IAR1))])[-1] == 1


def test_each_store_rings_the_doorbell_for_its_value_or_else_reaches_the_vmm(puppet):
    first, second = puppet.ok([("doorbell", 0, BELL, 1), ("doorbell", 0, BELL, 2)])
    puppet.ok([("do", *load(puppet, [repeat(store(BELL, 2), 7), repeat(store(BELL, 1), 5)]))])
    for unmatched in [(a64.STORE_WORD, 3, BELL), (a64.STORE, 1, BELL), (a64.LOAD, 1, BELL)]:
        reply = puppet("do", 0, 0, *unmatched)
        assert (reply.kind, reply.words[0]) == ("mmio", BELL)
    assert puppet.ok([("rings", 0, first), ("rings", 0, second)]) == [5, 7]


def test_guest_that_rings_for_ever_shares_its_cpu_and_can_be_killed(puppet):
    (bell,) = puppet.ok([("doorbell", 0, BELL, 1)])
    puppet.ok([("pin", 0, 0), ("start", *load(puppet, [repeat(store(BELL, 1), 1 << 60)]))])
    for _ in range(2):
        eventually(lambda: puppet.ok([("rings", 0, bell)])[0], "a ring")


@pytest.mark.parametrize(
    "steps",
    [store(BELL, 1), [*send(1), *TAKE, *end(1)], [*FIRE, *AWAIT, *STOP, *end(TIMER)]],
    ids=["doorbell", "sgi", "timer"],
)
def test_kvm_sees_these_exits_only_under_mainline(host, mainline, steps):
    def count_exits(system):
        with Vmm(system) as vmm:
            vmm.ok([("create", 0, 1, 2 * MIB, WITH_GICV3), ("doorbell", 0, BELL, 1)])
            run = load(vmm, [repeat(steps, ROUNDS)])
            sh(system, "cd /sys/kernel/tracing; echo >trace; echo 1 >events/kvm/kvm_exit/enable")
            vmm.ok([("do", *run)])
        stop = "cd /sys/kernel/tracing; echo 0 >events/kvm/kvm_exit/enable"
        return int(sh(system, f"{stop}; grep -c kvm_exit trace"))

    # The host's own interrupts still end a run.
    assert count_exits(host) < ROUNDS / 2 and count_exits(mainline) >= ROUNDS

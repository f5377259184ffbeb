import pytest

from support import leaf
from tinygrad_ann import optim


def sgd():
    return optim.SGD([leaf(1.0)], lr=8, momentum=0.5)


def course(schedule, steps, setting="lr"):
    values = [getattr(schedule.optimizer, setting)]
    for _ in range(steps):
        schedule.step()
        values.append(getattr(schedule.optimizer, setting))
    assert schedule.get_last_lr() == [schedule.optimizer.lr]
    return values


def test_step_schedule():
    assert course(optim.StepLR(sgd(), 2, gamma=0.5), 5) == [8, 8, 4, 4, 2, 2]


def test_cosine_schedule():
    rates = course(optim.lr_scheduler.CosineAnnealingLR(sgd(), T_max=3, eta_min=4), 4)
    assert rates == pytest.approx([8, 7, 5, 4, 5])


@pytest.mark.parametrize(
    ("strategy", "rates", "momenta"),
    [
        ("cos", [6, 12, 9, 3, 0, 0], [0.8, 0.2, 0.35, 0.65, 0.8, 0.8]),
        ("linear", [6, 12, 8, 4, 0, 0], [0.8, 0.2, 0.4, 0.6, 0.8, 0.8]),
    ],
)
def test_one_cycle_schedule(strategy, rates, momenta):
    options = {"pct_start": 0.4, "div_factor": 2, "final_div_factor": 1e20}
    options |= {"anneal_strategy": strategy, "base_momentum": 0.2, "max_momentum": 0.8}
    schedule = lambda optimizer, **more: optim.OneCycleLR(optimizer, 12, 5, **options, **more)
    assert course(schedule(sgd()), 5) == pytest.approx(rates)
    assert course(schedule(sgd()), 5, "momentum") == pytest.approx(momenta)
    assert course(schedule(sgd(), cycle_momentum=False), 5, "momentum") == [0.5] * 6
    betas = course(schedule(optim.Adam([leaf(1.0)])), 5, "betas")
    assert betas == [pytest.approx((momentum, 0.999)) for momentum in momenta]


@pytest.mark.parametrize("total", [1, 2, 3, 10])
@pytest.mark.parametrize("pct_start", [0, 0.1, 0.5, 0.99])
def test_a_very_short_cycle_stays_within_its_bounds(total, pct_start):
    schedule = optim.OneCycleLR(sgd(), 1, epochs=1, steps_per_epoch=total, pct_start=pct_start)
    assert all(0 < rate <= 1 for rate in course(schedule, total))
    with pytest.raises(ValueError, match="epochs × batches"):
        schedule.step()
    assert schedule.steps == total


def test_a_schedule_of_ones_own():
    class Harmonic(optim.Schedule):
        def rate(self, step):
            return self.base_lr / (1 + step)

    assert course(Harmonic(sgd()), 3) == [8, 4, 8 / 3, 2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optim.StepLR([leaf(1.0)], 1), "needs an optimiser"),
        (lambda: optim.StepLR(sgd(), 0), "step_size"),
        (lambda: optim.StepLR(sgd(), 1, gamma=-1), "gamma"),
        (lambda: optim.CosineAnnealingLR(sgd(), 2.5), "T_max"),
        (lambda: optim.OneCycleLR(sgd(), 1, epochs=3), "steps_per_epoch"),
        (lambda: optim.OneCycleLR(sgd(), 1, 10, pct_start=30), "pct_start"),
        (lambda: optim.OneCycleLR(sgd(), 1, 10, anneal_strategy="cosine"), "anneal_strategy"),
        (lambda: optim.OneCycleLR(optim.LBFGS([leaf(1.0)]), 1, 10), "cycle_momentum=False"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()

"""Apart from the integrations, whose libraries a rented machine lacks."""

import pytest
import toy


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["bgf", "ema", "around sgd", "sam", "lpf", "swad"])
def test_on_cuda(name):
    model = toy.network().cuda()
    optimizer, before = toy.ALL[name](model.parameters()), toy.loss_on(toy.network(), toy.inputs(0))
    for step in range(80):

        def closure(step=step):
            optimizer.zero_grad()
            toy.loss_on(model, toy.inputs(step).cuda()).backward()

        optimizer.step(closure)
    assert toy.loss_on(model.cpu(), toy.inputs(0)) < before / 3

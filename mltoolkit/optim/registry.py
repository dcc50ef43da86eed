"""The optimizers that can be selected by name."""

from mltoolkit.optim.adam import Adam, AdamW
from mltoolkit.optim.adam_variants import Adamax, NAdam, RAdam
from mltoolkit.optim.adaptive import Adadelta, Adagrad, RMSprop
from mltoolkit.optim.base import Optimizer
from mltoolkit.optim.lion import Lion
from mltoolkit.optim.muon import Muon
from mltoolkit.optim.schedule_free import ScheduleFreeAdamW
from mltoolkit.optim.sgd import SGD
from mltoolkit.optim.soap import SOAP

#: The playground shows these names as they are. ``train`` and the command line take them in any case.
OPTIMIZERS_BY_NAME: dict[str, Optimizer] = {
    "SGD": SGD(),
    "momentum": SGD(momentum=0.9),
    "Nesterov": SGD(momentum=0.9, nesterov=True),
    "Adagrad": Adagrad(),
    "Adadelta": Adadelta(),
    "RMSprop": RMSprop(),
    "Adam": Adam(),
    "AdamW": AdamW(),
    "AMSGrad": Adam(amsgrad=True),
    "Adamax": Adamax(),
    "NAdam": NAdam(),
    "RAdam": RAdam(),
    "Lion": Lion(),
    "Muon": Muon(),
    "SOAP": SOAP(),
    "ScheduleFreeAdamW": ScheduleFreeAdamW(),
}

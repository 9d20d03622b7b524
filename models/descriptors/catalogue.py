"""The registry of descriptor classes, keyed by their names in a method specification."""

from models.descriptors.base import Descriptor
from models.descriptors.gradients import Gdp, Msalbp
from models.descriptors.ife import Ife
from models.descriptors.lines import Ellbp, Ilbpn, Llbp
from models.descriptors.rings import Cbp, Fplbp, Mslbp, Tplbp
from models.descriptors.spc import Spc
from models.descriptors.square import Ilbp, Lbp, Lgc, LgcHd, Slbp

DESCRIPTORS: dict[str, type[Descriptor]] = {
    "spc": Spc,
    "ellbp": Ellbp,
    "msalbp": Msalbp,
    "lbp": Lbp,
    "mslbp": Mslbp,
    "ilbp": Ilbp,
    "slbp": Slbp,
    "tplbp": Tplbp,
    "fplbp": Fplbp,
    "llbp": Llbp,
    "gdp": Gdp,
    "ilbpn": Ilbpn,
    "lgc": Lgc,
    "lgc-hd": LgcHd,
    "cbp": Cbp,
    "ife": Ife,
}

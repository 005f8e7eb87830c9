"""The kinds of system. To add one, write a `Family` and list it here: no other family's systems change."""

from benchmarks.yardstick.families import electrical, flows, mechanical, stocks, thermal
from benchmarks.yardstick.families.family import Family

FAMILIES: dict[str, Family] = {
    "oven": thermal.OVEN,
    "rod": thermal.ROD,
    "reactor": flows.REACTOR,
    "fermenter": flows.FERMENTER,
    "reservoirs": flows.RESERVOIRS,
    "converter": electrical.CONVERTER,
    "levitator": electrical.LEVITATOR,
    "drive": mechanical.DRIVE,
    "bumper": mechanical.BUMPER,
    "tower": mechanical.TOWER,
    "ship": mechanical.SHIP,
    "fishery": stocks.FISHERY,
    "warehouse": stocks.WAREHOUSE,
}

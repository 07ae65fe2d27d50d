from berth.engine.plugin import Plugin


class Coscheduling(Plugin[None]):
    pass

from berth.engine.plugin import Plugin


class DefaultPreemption(Plugin[None]):
    pass

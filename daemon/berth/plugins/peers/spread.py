from berth.engine.plugin import Plugin


class PodTopologySpread(Plugin[None]):
    pass

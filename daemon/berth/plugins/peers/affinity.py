from berth.engine.plugin import Plugin


class InterPodAffinity(Plugin[None]):
    pass

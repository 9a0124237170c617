from dataclasses import dataclass


@dataclass
class Transform:
    hflip: bool = False
    vflip: bool = False


class ColorSpace:
    @staticmethod
    def Sycc():
        return "sYCC"

from monitor.ct.checks.base import CtCheck


class HighPitch(CtCheck):
    flag = "high_pitch"
    tier = "floor"

    def test(self, evidence):
        return evidence.scans.numbers("pitch") > 3

    def sentences(self, failure):
        yield f"pitch was {failure.recorded('pitch'):g}, above the limit of 3"

    def advice(self, failure):
        return "Check the images for gaps."


CHECK = HighPitch()

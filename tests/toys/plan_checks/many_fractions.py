from monitor.plans.checks.base import Breach, PlanCheck


class ManyFractions(PlanCheck):
    flag = "many_fractions"
    tier = "floor"

    def test(self, evidence):
        fractions = evidence.plan.record.fractions or 0
        if fractions > 50:
            yield Breach(f"{fractions} fractions, limit 50", severity=fractions / 50)

    def advice(self, failure):
        return "Check the number of fractions against the prescription."


CHECK = ManyFractions()

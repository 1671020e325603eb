T4 = 15109


def variables(answer):
    return {entry.key: entry.value for entry in answer.envs}


def cards_seen(answers):
    return {variables(answer)["NVIDIA_VISIBLE_DEVICES"] for answer in answers}

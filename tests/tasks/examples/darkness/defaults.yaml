task: darkness
